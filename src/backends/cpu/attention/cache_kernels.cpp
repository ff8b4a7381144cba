#include "backends/cpu/attention/cache_kernels.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/cache_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kCacheRun>;
using Vector = hn::Vec<Tag>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag()));
/// How many sums stay in registers.
constexpr int kSums = kLanes == 16 ? 16 : 8;
/// The rows of the cache that are worked on while they are in L1.
constexpr int64_t kChunk = 16;

template <class Stored>
HWY_INLINE auto load_as(const Stored* from) {
  return hn::LoadU(hn::Rebind<Stored, Tag>(), from);
}

struct Float32 {
  using Stored = float;
  static HWY_INLINE Vector load(const Stored* from) { return load_as(from); }
};

struct Bfloat16 {
  using Stored = uint16_t;
  static HWY_INLINE Vector load(const Stored* from) {
    return hn::BitCast(
        Tag(), hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), load_as(from))));
  }
};

struct Int8 {
  using Stored = int8_t;
  static HWY_INLINE Vector load(const Stored* from) {
    return hn::ConvertTo(Tag(), hn::PromoteTo(hn::RebindToSigned<Tag>(), load_as(from)));
  }
};

// Where there is no instruction for float16, Highway's emulation loses infinities and NaN.
#if HWY_TARGET != HWY_SSE2 && HWY_TARGET != HWY_EMU128
using Halves = hn::Rebind<uint16_t, Tag>;

HWY_INLINE Vector widen_float16(hn::Vec<Halves> bits) {
  return hn::PromoteTo(Tag(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
}

struct Float16 {
  using Stored = uint16_t;
  static HWY_INLINE Vector load(const Stored* from) { return widen_float16(load_as(from)); }
};

/// It is the upper half of a float16.
struct Float8E5m2 {
  using Stored = uint8_t;
  static HWY_INLINE Vector load(const Stored* from) {
    return widen_float16(hn::ShiftLeft<8>(hn::PromoteTo(Halves(), load_as(from))));
  }
};

/// Its bits, in a float16, are 1/256 of its value. Only all ones are NaN, and adding one to those
/// carries into the top bit of the exponent.
struct Float8E4m3 {
  using Stored = int8_t;
  static HWY_INLINE Vector load(const Stored* from) {
    const auto shifted = hn::ShiftLeft<7>(
        hn::BitCast(Halves(), hn::PromoteTo(hn::RebindToSigned<Halves>(), load_as(from))));
    const auto bits = hn::And(shifted, hn::Set(Halves(), 0xBF80));
    const auto carry = hn::And(hn::Add(bits, hn::Set(Halves(), 0x80)), hn::Set(Halves(), 0x4000));
    return hn::Mul(widen_float16(hn::Or(bits, carry)), hn::Set(Tag(), 256));
  }
};
#endif

/// Calls `visit` with the rows of the block, four, two or one at a time.
HWY_INLINE void for_each_row_group(int64_t rows, const auto& visit) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) visit(row, std::integral_constant<int, 4>());
  if (rows - row >= 2) visit(row, std::integral_constant<int, 2>());
  if (rows % 2 != 0) visit(rows - 1, std::integral_constant<int, 1>());
}

template <class Format>
struct Kernels {
  using Stored = typename Format::Stored;

  static HWY_INLINE const Stored* row_of(const CacheBlock& block, int64_t key) {
    return static_cast<const Stored*>(block.cache) +
           std::min(key, block.keys - 1) * block.cache_stride;
  }

  /// A chunk is read column by column, which the hardware's prefetcher does not follow. So each
  /// load asks for the same place in a later chunk.
  static HWY_INLINE Vector load(const CacheBlock& block, const Stored* from) {
    __builtin_prefetch(from + 2 * kChunk * block.cache_stride);
    return Format::load(from);
  }

  template <int kRows>
  static HWY_INLINE void multiply_tile(const CacheBlock& block, int64_t row, int64_t first) {
    constexpr int kKeys = kSums / kRows;
    const Tag tag;
    std::array<const Stored*, kKeys> keys{};
    std::array<Vector, kSums> sums{};
    for (int j = 0; j < kKeys; ++j) keys[j] = row_of(block, first + j);
    for (Vector& sum : sums) sum = hn::Zero(tag);
    for (int64_t column = 0; column < block.width; column += kLanes) {
#pragma GCC unroll 16
      for (int j = 0; j < kKeys; ++j) {
        const Vector key = load(block, keys[j] + column);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          const Vector query = hn::LoadU(tag, block.vectors + (row + i) * block.width + column);
          sums[i * kKeys + j] = hn::MulAdd(query, key, sums[i * kKeys + j]);
        }
      }
    }
    // Adding neighbouring lanes of two vectors at a time leaves each one's total in a lane, in
    // order.
#pragma GCC unroll 4
    for (int count = kSums / 2; count >= kSums / kLanes; count /= 2) {
#pragma GCC unroll 8
      for (int i = 0; i < count; ++i)
        sums[i] = hn::Add(hn::ConcatEven(tag, sums[2 * i + 1], sums[2 * i]),
                          hn::ConcatOdd(tag, sums[2 * i + 1], sums[2 * i]));
    }
    std::array<float, kSums> totals{};
    for (int i = 0; i < kSums / kLanes; ++i) hn::StoreU(sums[i], tag, totals.data() + i * kLanes);
    for (int i = 0; i < kRows; ++i)
      std::copy_n(&totals[i * kKeys], kKeys, block.scores + (row + i) * block.score_stride + first);
  }

  static void products(const CacheBlock& block) {
    for (int64_t first = 0; first < block.keys; first += kChunk) {
      for_each_row_group(block.rows, [&](int64_t row, auto rows) HWY_ATTR {
        for (int64_t key = first; key < first + kChunk; key += kSums / rows)
          multiply_tile<rows>(block, row, key);
      });
    }
  }

  template <int kRows, int kColumns>
  static HWY_INLINE void add_tile(const CacheBlock& block, int64_t row, int64_t column,
                                  int64_t first) {
    const Tag tag;
    std::array<Vector, size_t{kRows} * kColumns> sums{};
    for (Vector& sum : sums) sum = hn::Zero(tag);
    const Stored* values = row_of(block, first) + column;
    const int64_t end = std::min(first + kChunk, block.keys);
    for (int64_t key = first; key < end; ++key, values += block.cache_stride) {
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        const Vector value = load(block, values + j * kLanes);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
          const Vector weight = hn::Set(tag, block.scores[(row + i) * block.score_stride + key]);
          sums[i * kColumns + j] = hn::MulAdd(weight, value, sums[i * kColumns + j]);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kColumns; ++i) {
      float* const to =
          block.vectors + (row + i / kColumns) * block.width + column + i % kColumns * kLanes;
      hn::StoreU(hn::Add(hn::LoadU(tag, to), sums[i]), tag, to);
    }
  }

  static void add_weighted(const CacheBlock& block) {
    for (int64_t first = 0; first < block.keys; first += kChunk) {
      for_each_row_group(block.rows, [&](int64_t row, auto rows) HWY_ATTR {
        constexpr int kColumns = std::min(kSums / rows, 4);
        int64_t column = 0;
        for (; column + kColumns * kLanes <= block.width; column += kColumns * kLanes)
          add_tile<rows, kColumns>(block, row, column, first);
        for (; column < block.width; column += kLanes) add_tile<rows, 1>(block, row, column, first);
      });
    }
  }

  static constexpr CacheKernels kBoth{products, add_weighted};
};

}  // namespace

CacheKernels find_cache_kernels(DType dtype) {
  if (dtype == float32) return Kernels<Float32>::kBoth;
  if (dtype == bfloat16) return Kernels<Bfloat16>::kBoth;
  if (dtype == int8) return Kernels<Int8>::kBoth;
#if HWY_TARGET != HWY_SSE2 && HWY_TARGET != HWY_EMU128
  if (dtype == float16) return Kernels<Float16>::kBoth;
  if (dtype == float8_e5m2) return Kernels<Float8E5m2>::kBoth;
  if (dtype == float8_e4m3fn) return Kernels<Float8E4m3>::kBoth;
#endif
  return {};
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_cache_kernels);

CacheKernels cache_kernels(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_cache_kernels)(dtype); }

}  // namespace numweft::cpu
#endif
