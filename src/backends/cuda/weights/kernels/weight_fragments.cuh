#pragma once

// Turns weights in shared memory into the left operand of `mma`, in registers, and without
// rounding.
//
// A warp takes a tile of 16 rows of weights. Lane 4p + q takes rows 2p and 2p + 1, and quad q of
// each half of a group. An `mma` multiplies one such half. It would number the rows and the terms
// otherwise, but that does not matter as long as x and the result are numbered alike.
//
// The generated source defines:
//
//   kIsBfloat16   whether x is bfloat16, and not float16
//   NUMWEFT_STORED
//                 the `Stored` kind of the weights
//   kFormat       their `BlockFormat` as a number, if they are blocks
//   kStepGroups   how many groups of 32 a warp loads at once, in one *step*

#include "block_formats.cuh"
#include "warp_instructions.cuh"

using numweft::BlockFormat;
using numweft::BlockLayout;
using numweft::kGroupWeights;
using numweft::kWeightTileRows;

#include "block_decoding.cuh"

enum class Stored { kBlocks, kAsX, kInt8, kUint8, kFloat8E4m3, kFloat8E5m2 };
constexpr Stored kStored = Stored::NUMWEFT_STORED;
constexpr BlockLayout kLayout = numweft::layout_of(BlockFormat(kFormat));

NUMWEFT_DEVICE int lane() { return threadIdx.x % 32; }

/// Two copies of a number in the type of x, which must hold it exactly. It is positive.
constexpr u32 pair_of(int number) {
  constexpr int kFractionBits = kIsBfloat16 ? 7 : 10;
  int exponent = 0;
  while (number >> exponent > 1) ++exponent;
  const u32 fraction = (u32(number) << kFractionBits >> exponent) - (1U << kFractionBits);
  return ((exponent + (kIsBfloat16 ? 127 : 15)) << kFractionBits | fraction) * 0x10001U;
}
constexpr u32 kPairSigns = 0x80008000U;

NUMWEFT_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  if constexpr (kIsBfloat16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

/// Bytes 2i and 2i + 1 of `four` as the low bytes of a pair, whose high bytes are those of `high`.
NUMWEFT_DEVICE u32 spread_bytes(u32 four, int i, u32 high) {
  // Only one operand can be a constant in the instruction. Adding what is always 0 makes that the
  // selector, so that `high` keeps one register.
  return __byte_perm(four, high + (high != 0 ? threadIdx.y : 0), i == 0 ? 0x5150 : 0x5352);
}

/// Pair `i` of four unsigned codes, less their zero point. A small integer is put in the fraction
/// of a float whose last place is 1, and the rest of that float is then taken off.
template <int kBits, int kZeroPoint>
NUMWEFT_DEVICE u32 integer_pair(u32 four, int i) {
  constexpr int kUnit = kIsBfloat16 ? 128 : 1024;
  constexpr u32 kBase = pair_of(kUnit);
  constexpr u32 kOne = pair_of(1);
  if constexpr (kIsBfloat16 && kBits == 8) {
    // Only seven bits fit. The eighth, as the lowest bit of an exponent, makes 256 of 128.
    const u32 low = spread_bytes(four & 0x7F7F7F7FU, i, kBase);
    const u32 centred =
        fma_pairs(low, kOne, spread_bytes(~four & 0x80808080U, i, kBase | kPairSigns));
    return kZeroPoint == 128 ? centred : fma_pairs(centred, kOne, kBase);
  } else {
    constexpr u32 kExcess = pair_of(kUnit + kZeroPoint) | kPairSigns;
    return fma_pairs(spread_bytes(four, i, kBase), kOne, kExcess);
  }
}

/// Pair `i` of four small floats, times 2^kDoublings. Their bits are moved to the same fields of a
/// 16-bit float, and a product then corrects the exponent's bias, for subnormals too.
template <int kExponentBits, int kFractionBits, int kDoublings = 0>
NUMWEFT_DEVICE u32 float_pair(u32 four, int i) {
  constexpr int kBits = kExponentBits + kFractionBits;
  constexpr int kWideFraction = kIsBfloat16 ? 7 : 10;
  constexpr int kWideBias = kIsBfloat16 ? 127 : 15;
  constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  constexpr u32 kFactor = ((2 * kWideBias - kBias + kDoublings) << kWideFraction) * 0x10001U;
  const u32 codes = spread_bytes(four, i, 0);
  const u32 magnitudes = codes & ((1U << kBits) - 1) * 0x10001U;
  u32 pair = magnitudes << (kWideFraction - kFractionBits) | (codes << (15 - kBits) & kPairSigns);
  if constexpr (kBits == 7) {
    // The 8-bit floats end in codes that are not finite, which need a full exponent.
    constexpr u32 kFirstSpecial = kExponentBits == 4 ? 0x7F : 0x7C;
    const u32 is_special = (magnitudes + (0x80 - kFirstSpecial) * 0x10001U) >> 7 & 0x10001U;
    pair |= is_special * (kIsBfloat16 ? 0x7F80 : 0x7C00);
  }
  return fma_pairs(pair, kFactor, kPairSigns);
}

/// Pair `i` of four codes of the format, before their scale and offset.
NUMWEFT_DEVICE u32 code_pair(u32 four, int i) {
  if constexpr (kLayout.has_float_codes) return float_pair<2, 1, 1>(four, i);
  return integer_pair<kLayout.code_bits, kLayout.zero_point>(four, i);
}

/// One of this lane's two rows of a block in shared memory: what block_decoding.cuh calls a
/// `Block`. Both rows are loaded at once, and the compiler merges the loads that are then repeated.
struct SharedRow {
  static constexpr int kTails = 4 * kWeightTileRows * kLayout.words;
  const char* block;
  int row;
  u32 quad = 0;

  NUMWEFT_DEVICE u32 header(u32 i) const {
    const uint2 both =
        reinterpret_cast<const uint2*>(block)[i * (kWeightTileRows / 2) + lane() / 4];
    return row == 0 ? both.x : both.y;
  }
  NUMWEFT_DEVICE u32 codes(u32 i) const { return header(i + quad); }
  NUMWEFT_DEVICE u32 tail() const {
    if constexpr (kLayout.tail_bytes == 1)
      return reinterpret_cast<const u16*>(block + kTails)[lane() / 4] >> 8 * row;
    return reinterpret_cast<const u32*>(block + kTails)[lane() / 4] >> 16 * row;
  }
  static NUMWEFT_DEVICE u32 choose(bool condition, u32 a, u32 b) { return condition ? a : b; }
  static NUMWEFT_DEVICE float to_float(u32 word) { return float(word); }
  static NUMWEFT_DEVICE float from_float16(u32 word) { return widen_float16(u16(word)); }
  static NUMWEFT_DEVICE float from_float32(u32 word) { return __uint_as_float(word); }
};

constexpr bool kIsQuantized = kStored == Stored::kBlocks;
/// Weights are counted in *pieces*: a block of all the rows of a tile, or 64 bytes of one plain
/// row.
constexpr int kPieceGroups = kIsQuantized ? kLayout.groups : kStored == Stored::kAsX ? 1 : 2;
constexpr int kPieceDepth = kPieceGroups * kGroupWeights;
constexpr int kPieceBytes = kIsQuantized ? 4 * kLayout.tile_words() : 64;
constexpr int kStepDepth = kStepGroups * kGroupWeights;
constexpr int kStepBytes = kStepGroups / kPieceGroups * kPieceBytes;
/// In shared memory, plain rows are padded so that the lanes of a load are in different banks.
constexpr int kPlainPitch = kStepBytes + 32;
constexpr int kTileStepBytes = kIsQuantized ? kStepBytes : kWeightTileRows * kPlainPitch;

/// Where in a step the four terms are that `read_weights` gives the lanes of a quad.
NUMWEFT_DEVICE int first_term(int group, int half, int quad) {
  if (kIsQuantized) return kGroupWeights * group + 16 * half + 4 * quad;
  return group / kPieceGroups * kPieceDepth + 8 * kPieceGroups * quad + group % kPieceGroups * 8 +
         4 * half;
}

/// The block that has a group of a tile's step.
NUMWEFT_DEVICE const char* piece_of(const char* step, u32 group) {
  return step + group / kPieceGroups * kPieceBytes;
}

/// Half a group of a tile's step, without the scales and offsets of quantised weights.
NUMWEFT_DEVICE void read_weights(u32 (&a)[4], const char* step, u32 group, u32 half) {
  const char* const piece = piece_of(step, group);
  group %= kPieceGroups;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (kIsQuantized) {
      const SharedRow row{piece, i % 2, u32(lane() % 4)};
      a[i] = code_pair(decode_codes(BlockFormat(kFormat), row, group, half), i / 2);
    } else {
      const auto words = bit_cast<Pack<u32, 4>>(*reinterpret_cast<const uint4*>(
          piece + (lane() / 4 * 2 + i % 2) * kPlainPitch + lane() % 4 * 16));
      const u32 word = words.lanes[kPieceGroups == 1 ? 2 * half + i / 2 : 2 * group + half];
      if constexpr (kStored == Stored::kAsX) a[i] = word;
      if constexpr (kStored == Stored::kInt8)
        a[i] = integer_pair<8, 128>(word ^ 0x80808080U, i / 2);
      if constexpr (kStored == Stored::kUint8) a[i] = integer_pair<8, 0>(word, i / 2);
      if constexpr (kStored == Stored::kFloat8E4m3) a[i] = float_pair<4, 3>(word, i / 2);
      if constexpr (kStored == Stored::kFloat8E5m2) a[i] = float_pair<5, 2>(word, i / 2);
    }
  }
}

NUMWEFT_DEVICE BlockScales<float> read_scales(const char* step, int row, u32 group, u32 half) {
  if constexpr (!kIsQuantized) return {1, 0};
  return decode_scales(BlockFormat(kFormat), SharedRow{piece_of(step, group), row},
                       group % kPieceGroups, half);
}
