// Products with quantised weights, as integer dot products. A vector's lanes are the rows of a
// tile, so the scales are vectors too, and no sum is taken across lanes.

#include <bit>
#include <cstring>
#include <utility>

#include "backends/cpu/weights/weight_kernels.h"

// AVX3_DL is AVX-512 with VNNI.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS ~(HWY_AVX3_DL | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/weights/block_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/cpu/weights/float16-inl.h"
#include "primitives/kernels/block_decoding.cuh"

using WordTag = hn::CappedTag<uint32_t, kWeightTileRows>;
using SumTag = hn::RebindToSigned<WordTag>;
using FloatTag = hn::RebindToFloat<WordTag>;
using CodeTag = hn::Repartition<uint8_t, WordTag>;
constexpr int kLanes = hn::MaxLanes(WordTag());
/// The rows of x whose sums stay in registers, beside the eight quads of a group.
constexpr int kMostRows = kLanes == 16 ? 8 : 4;
/// Doubled E2M1 values are at least -12, so adding this makes them unsigned codes.
constexpr int kFloatCodeBias = 12;

// Vectors with the operators that block_decoding.cuh uses.
struct Words {
  hn::Vec<WordTag> v;

  static HWY_INLINE hn::Vec<WordTag> all(unsigned x) { return hn::Set(WordTag(), x); }
  HWY_INLINE Words operator>>(unsigned x) const {
    return {hn::ShiftRightSame(v, static_cast<int>(x))};
  }
  HWY_INLINE Words operator<<(unsigned x) const {
    return {hn::ShiftLeftSame(v, static_cast<int>(x))};
  }
  HWY_INLINE Words operator&(unsigned x) const { return {hn::And(v, all(x))}; }
  HWY_INLINE Words operator^(unsigned x) const { return {hn::Xor(v, all(x))}; }
  HWY_INLINE Words operator+(unsigned x) const { return {hn::Add(v, all(x))}; }
  HWY_INLINE Words operator*(unsigned x) const { return {hn::Mul(v, all(x))}; }
  HWY_INLINE Words operator|(Words x) const { return {hn::Or(v, x.v)}; }
};

struct Floats {
  hn::Vec<FloatTag> v;

  HWY_INLINE Floats operator*(Floats x) const { return {hn::Mul(v, x.v)}; }
  HWY_INLINE Floats operator-(float x) const { return {hn::Sub(v, hn::Set(FloatTag(), x))}; }
};

/// One block of `kLanes` rows of a tile, from `row` on.
template <BlockFormat kFormat>
struct RowsOfBlock {
  static constexpr BlockLayout kLayout = layout_of(kFormat);
  const uint32_t* block;
  int row;
  unsigned quad = 0;

  HWY_INLINE Words header(unsigned i) const {
    return {hn::LoadU(WordTag(), block + size_t{i} * kWeightTileRows + row)};
  }
  HWY_INLINE Words codes(unsigned i) const { return header(i + quad); }
  HWY_INLINE Words tail() const {
    using Tail = std::conditional_t<kLayout.tail_bytes == 1, uint8_t, uint16_t>;
    const auto* tails = reinterpret_cast<const Tail*>(block + kLayout.words * kWeightTileRows);
    return {hn::PromoteTo(WordTag(), hn::LoadU(hn::Rebind<Tail, WordTag>(), tails + row))};
  }
  static HWY_INLINE Words choose(bool condition, Words a, Words b) { return condition ? a : b; }
  static HWY_INLINE Floats to_float(Words x) {
    return {hn::ConvertTo(FloatTag(), hn::BitCast(SumTag(), x.v))};
  }
  static HWY_INLINE Floats from_float32(Words x) { return {hn::BitCast(FloatTag(), x.v)}; }
  static HWY_INLINE Floats from_float16(Words x) {
    const auto bits = hn::TruncateTo(hn::Rebind<uint16_t, WordTag>(), x.v);
    return {widen_float16(FloatTag(), bits)};
  }
};

/// One block of one row.
template <BlockFormat kFormat>
struct RowOfBlock {
  static constexpr BlockLayout kLayout = layout_of(kFormat);
  const uint32_t* block;
  int row;
  unsigned quad = 0;

  uint32_t header(unsigned i) const { return block[i * kWeightTileRows + row]; }
  uint32_t codes(unsigned i) const { return header(i + quad); }
  uint32_t tail() const {
    const int byte = row * kLayout.tail_bytes;
    return block[kLayout.words * kWeightTileRows + byte / 4] >> byte % 4 * 8;
  }
  static uint32_t choose(bool condition, uint32_t a, uint32_t b) { return condition ? a : b; }
  static float to_float(uint32_t x) { return static_cast<float>(x); }
  static float from_float32(uint32_t x) { return std::bit_cast<float>(x); }
  static float from_float16(uint32_t x) {
    const auto bits = hn::Set(hn::CappedTag<uint16_t, 1>(), static_cast<uint16_t>(x));
    return hn::GetLane(widen_float16(hn::CappedTag<float, 1>(), bits));
  }
};

constexpr std::array<uint8_t, 16> kBiasedFloatCodes = [] {
  std::array<uint8_t, 16> table{};
  for (int code = 0; code < 16; ++code) {
    const int magnitude = static_cast<int>(kE2m1Magnitudes >> code % 8 * 4 & 15);
    table[code] = static_cast<uint8_t>(kFloatCodeBias + (code < 8 ? magnitude : -magnitude));
  }
  return table;
}();

template <BlockFormat kFormat>
constexpr int kZeroPoint =
    layout_of(kFormat).has_float_codes ? kFloatCodeBias : layout_of(kFormat).zero_point;

/// The codes in these words, as unsigned integers.
template <BlockFormat kFormat, class Tag, class Vector>
HWY_INLINE hn::Vec<Tag> integer_codes(Tag tag, Vector words) {
  if constexpr (!layout_of(kFormat).has_float_codes) return hn::BitCast(tag, words);
  return hn::TableLookupBytes(hn::LoadDup128(tag, kBiasedFloatCodes.data()),
                              hn::BitCast(tag, words));
}

/// Adds, in each lane, the dot product of its four codes and four elements of x.
template <int kCodeBits>
HWY_INLINE hn::Vec<SumTag> add_quad(hn::Vec<SumTag> sums, hn::Vec<CodeTag> codes, const int8_t* x) {
  int32_t four = 0;
  std::memcpy(&four, x, sizeof four);
  const auto factors = hn::BitCast(hn::RebindToSigned<CodeTag>(), hn::Set(SumTag(), four));
  if constexpr (HWY_TARGET == HWY_AVX2 && kCodeBits < 8) {
    // Without VNNI this is much the faster, and such small codes cannot saturate a pair's sum.
    const hn::Repartition<int16_t, SumTag> pairs;
    return hn::Add(
        sums, hn::WidenMulPairwiseAdd(SumTag(), hn::SatWidenMulPairwiseAdd(pairs, codes, factors),
                                      hn::Set(pairs, int16_t{1})));
  }
  return hn::SumOfMulQuadAccumulate(SumTag(), codes, factors, sums);
}

template <BlockFormat kFormat, int kRows>
HWY_NOINLINE void multiply_rows(const WeightStrip& strip, int64_t first_row, int first_column) {
  constexpr BlockLayout kLayout = layout_of(kFormat);
  constexpr unsigned kRuns = kLayout.scales_halves ? 2 : 1;
  constexpr unsigned kRunQuads = 8 / kRuns;
  constexpr int kGroupBytes = 4 * kLayout.tile_words() / kLayout.groups;
  constexpr int kBytesAhead = 2048;
  const FloatTag floats;
  const int64_t groups = strip.k / kGroupWeights;
  const RoundedGroup* x = static_cast<const RoundedGroup*>(strip.x) + first_row * groups;
  RowsOfBlock<kFormat> block{reinterpret_cast<const uint32_t*>(strip.weights), first_column};
  const std::byte* ahead = strip.weights + kBytesAhead;

  std::array<Floats, kRows> sums;
  sums.fill({hn::Zero(floats)});
  for (int64_t done = 0; done < groups; done += kLayout.groups) {
    for (unsigned group = 0; group < kLayout.groups; ++group, ++x, ahead += kGroupBytes) {
#pragma GCC unroll 9
      for (int line = 0; line < kGroupBytes; line += 64) __builtin_prefetch(ahead + line);
#pragma GCC unroll 2
      for (unsigned run = 0; run < kRuns; ++run) {
        std::array<hn::Vec<CodeTag>, kRunQuads> codes;
#pragma GCC unroll 8
        for (unsigned i = 0; i < kRunQuads; ++i) {
          block.quad = i % 4;
          codes[i] =
              integer_codes<kFormat>(CodeTag(), decode_codes(kFormat, block, group, run + i / 4).v);
        }
        const auto [scale, offset] = decode_scales(kFormat, block, group, run);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
          const RoundedGroup& factors = x[r * groups];
          auto dot = hn::Set(SumTag(), factors.corrections[run]);
#pragma GCC unroll 8
          for (unsigned i = 0; i < kRunQuads; ++i)
            dot = add_quad<kLayout.code_bits>(dot, codes[i], &factors.codes[16 * run + 4 * i]);
          const auto scaled = hn::Mul(hn::ConvertTo(floats, dot), hn::Set(floats, factors.step));
          sums[r].v = hn::MulAdd(scaled, scale.v, sums[r].v);
          if constexpr (kLayout.has_offset)
            sums[r].v = hn::MulAdd(offset.v, hn::Set(floats, factors.sum), sums[r].v);
        }
      }
    }
    block.block += kLayout.tile_words();
  }
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r)
    hn::StoreU(sums[r].v, floats, strip.sums + (first_row + r) * strip.sums_stride + first_column);
}

template <BlockFormat kFormat, int kRows = kMostRows>
void multiply_from(const WeightStrip& strip, int64_t row) {
  for (; row + kRows <= strip.rows; row += kRows) {
    for (int column = 0; column < kWeightTileRows; column += kLanes)
      multiply_rows<kFormat, kRows>(strip, row, column);
  }
  if constexpr (kRows > 1) multiply_from<kFormat, kRows / 2>(strip, row);
}

template <BlockFormat kFormat>
void multiply(const WeightStrip& strip) {
  multiply_from<kFormat>(strip, 0);
}

template <int kZero, bool kScalesHalves>
void round_row(const float* x, int64_t groups, RoundedGroup* rounded) {
  const FloatTag floats;
  const SumTag integers;
  // The inverse of a smaller step would overflow.
  constexpr float kSmallestStep = 0x1p-126F;
  for (const RoundedGroup* end = rounded + groups; rounded < end; ++rounded, x += kGroupWeights) {
    // As integers, the magnitudes are in order, and NaN is the largest.
    auto largest = hn::Zero(integers);
    for (int i = 0; i < kGroupWeights; i += kLanes)
      largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(hn::LoadU(floats, x + i))));
    const auto peak = std::bit_cast<float>(hn::ReduceMax(integers, largest));
    const float step = std::max(peak / 127, kSmallestStep);
    const auto inverse = hn::Set(floats, 1 / step);
    std::array<int32_t, 2> totals{};
    for (int i = 0; i < kGroupWeights; i += kLanes) {
      const auto codes = hn::Max(hn::NearestInt(hn::Mul(hn::LoadU(floats, x + i), inverse)),
                                 hn::Set(integers, -127));
      const hn::Rebind<int8_t, SumTag> bytes;
      hn::StoreU(hn::DemoteTo(bytes, codes), bytes, &rounded->codes[i]);
      totals[kScalesHalves ? i / 16 : 0] +=
          hn::ReduceSum(integers, hn::Min(codes, hn::Set(integers, 127)));
    }
    rounded->step = step + (peak - peak);  // NOLINT(misc-redundant-expression): infinity gives NaN
    rounded->sum = rounded->step * static_cast<float>(totals[0] + totals[1]);
    rounded->corrections = {-kZero * totals[0], -kZero * totals[1]};
  }
}

template <BlockFormat kFormat>
void dequantize_row(const std::byte* tile, int row, int64_t k, float* values) {
  constexpr BlockLayout kLayout = layout_of(kFormat);
  const FloatTag floats;
  const hn::Full128<uint8_t> half_of_codes;
  RowOfBlock<kFormat> block{reinterpret_cast<const uint32_t*>(tile), row};
  for (const float* end = values + k; values < end; block.block += kLayout.tile_words()) {
    for (unsigned group = 0; group < kLayout.groups; ++group) {
#pragma GCC unroll 2
      for (unsigned half = 0; half < 2; ++half, values += 16) {
        const auto quad = [&](unsigned which) HWY_ATTR {
          block.quad = which;
          return decode_codes(kFormat, block, group, half);
        };
        const auto quads =
            hn::Dup128VecFromValues(hn::Full128<uint32_t>(), quad(0), quad(1), quad(2), quad(3));
        std::array<uint8_t, 16> codes;
        hn::StoreU(integer_codes<kFormat>(half_of_codes, quads), half_of_codes, codes.data());
        const auto [scale, offset] = decode_scales(kFormat, block, group, half);
        for (int i = 0; i < 16; i += kLanes) {
          const auto code =
              hn::PromoteTo(SumTag(), hn::LoadU(hn::Rebind<uint8_t, SumTag>(), &codes[i]));
          const auto centred = hn::Sub(code, hn::Set(SumTag(), kZeroPoint<kFormat>));
          auto value = hn::Mul(hn::ConvertTo(floats, centred), hn::Set(floats, scale));
          if constexpr (kLayout.has_offset) value = hn::Add(value, hn::Set(floats, offset));
          hn::StoreU(value, floats, values + i);
        }
      }
    }
  }
}

template <BlockFormat kFormat>
constexpr BlockKernels kKernels{round_row<kZeroPoint<kFormat>, layout_of(kFormat).scales_halves>,
                                multiply<kFormat>, dequantize_row<kFormat>};

template <size_t... kFormats>
BlockKernels kernels_of(BlockFormat format, std::index_sequence<kFormats...> /*all*/) {
  return std::array{kKernels<static_cast<BlockFormat>(kFormats)>...}[static_cast<size_t>(format)];
}

}  // namespace

BlockKernels find_block_kernels(BlockFormat format) {
  return kernels_of(format, std::make_index_sequence<kBlockFormats>());
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_block_kernels);

BlockKernels block_kernels(BlockFormat format) {
  return HWY_DYNAMIC_DISPATCH(find_block_kernels)(format);
}

}  // namespace numweft::cpu
#endif
