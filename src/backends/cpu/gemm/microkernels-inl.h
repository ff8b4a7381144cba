// The register tiles of the CPU's matrix product. Highway includes this once for each instruction
// set. `Math` says how terms are multiplied, and has these members:
// - `Term` and `Sum`, the types of the operands and of c. If a `Term` is narrower, a group of
//   consecutive ones fills a lane, and vectors of both are held as vectors of `Sum`.
// - `multiply_add(a, b, sums)`, which adds the products of each lane's group to that lane.
// - `correct(block)`, which runs after a block's products are in c.
//
// With `kParts` of 2, the elements are complex, and `Math` is that of their parts. The real and the
// imaginary parts of a row of a then take a row of accumulators each, which are joined at the end.

#if defined(NUMWEFT_MICROKERNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_MICROKERNELS_INL_H
#undef NUMWEFT_MICROKERNELS_INL_H
#else
#define NUMWEFT_MICROKERNELS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "backends/cpu/gemm/microkernels.h"
#include "primitives/matmul.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Six rows of this many accumulators, a row of b and an element of a fill the register file.
inline constexpr int kPanelVectors = HWY_MAX_BYTES == 64 || HWY_ARCH_ARM_A64 ? 4 : 2;
inline constexpr int kDotTileRows = kPanelVectors == 4 ? 6 : 4;

template <class Math, int kParts = 1>
class Tiles {
 public:
  static constexpr int kPanelWidth = kPanelVectors * HWY_LANES(typename Math::Sum);

  static Microkernels kernels() { return {kPanelWidth / kParts, outer_products, dot_products}; }

  /// A strip of a stays in L1 while the panels of b stream past it from L2.
  static void outer_products(const GemmBlock& block) {
    GemmBlock strip = in_parts(block);
    strip.columns *= kParts;
    for (int64_t row = 0; row < block.rows; row += kStripRows) {
      strip.rows = std::min<int64_t>(kStripRows, block.rows - row);
      strip.a = static_cast<const Term*>(block.a) + row * strip.a_stride;
      strip.c = static_cast<Sum*>(block.c) + row * strip.c_stride;
      multiply_strip<kStripRows>(strip);
      Math::correct(strip);
    }
  }

  static void dot_products(const GemmBlock& given) {
    GemmBlock block = in_parts(given);
    block.depth *= kParts;
    // Several columns at once keep several streams from memory in flight.
    block.rows == 1           ? dot_columns<1, 8 / kParts>(block, 0)
    : block.rows* kParts == 2 ? dot_columns<2 / kParts, 4>(block, 0)
                              : dot_columns<kDotRows, kPanelVectors>(block, 0);
    Math::correct(block);
  }

 private:
  using Term = typename Math::Term;
  using Sum = typename Math::Sum;
  using Tag = hn::ScalableTag<Sum>;
  using TermTag = hn::ScalableTag<Term>;
  using Vector = hn::Vec<Tag>;
  static constexpr int kLanes = hn::MaxLanes(Tag());
  static constexpr int kTerms = hn::MaxLanes(TermTag());
  static constexpr int kGroup = kTerms / kLanes;
  static constexpr int kStripRows = kTileRows / kParts;
  static constexpr int kDotRows = kDotTileRows / kParts;

  /// The block with strides that count real numbers.
  static HWY_INLINE GemmBlock in_parts(GemmBlock block) {
    for (int64_t* stride :
         {&block.a_stride, &block.a_step, &block.b_stride, &block.panel_stride, &block.c_stride})
      *stride *= kParts;
    return block;
  }
  /// Complex numbers times i.
  static HWY_INLINE Vector rotated(Vector x) {
    const Vector swapped = hn::Reverse2(Tag(), x);
    return hn::OddEven(swapped, hn::Neg(swapped));
  }

  static HWY_INLINE Vector load(const Term* terms) {
    return hn::BitCast(Tag(), hn::LoadU(TermTag(), terms));
  }
  static HWY_INLINE Vector load_first(const Term* terms, size_t count) {
    return hn::BitCast(Tag(), hn::LoadN(TermTag(), terms, count));
  }
  static HWY_INLINE Vector broadcast_group(const Term* terms) {
    Sum group;
    hwy::CopyBytes<sizeof group>(terms, &group);
    return hn::Set(Tag(), group);
  }

  /// One register tile. With `kEdge`, the last vector of each row has only `last_lanes` sums.
  template <int kRows, int kVectors, bool kEdge>
  static HWY_NOINLINE void multiply_tile(const GemmBlock& block, const Term* b, Sum* c,
                                         size_t last_lanes) {
    const Tag tag;
    const auto is_partial = [](int v) { return kEdge && v == kVectors - 1; };
    const int64_t a_stride = block.a_stride;
    const int64_t b_stride = block.b_stride;
    const int64_t c_stride = block.c_stride;

    Vector sums[kRows * kParts][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows * kParts; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Zero(tag);
        if (r < kRows) prefetch_for_writing(c + r * c_stride + v * kLanes);
      }
    }

    const Term* a = static_cast<const Term*>(block.a);
    const int64_t a_step = kGroup * block.a_step;
    int64_t left = block.depth / kGroup;
    do {
      int64_t steps = left;
      if (Prefetcher* const both = block.prefetchers; both != nullptr) {
        both[0].fetch_share();
        both[1].fetch_share();
        steps = std::min(left, kPrefetchSteps);
      }
      left -= steps;
      do {
        Vector b_row[kVectors];
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          b_row[v] = is_partial(v) ? load_first(b + v * kTerms, last_lanes * kGroup)
                                   : load(b + v * kTerms);
        }
#pragma GCC unroll 8
        for (int r = 0; r < kRows * kParts; ++r) {
          const Vector group = broadcast_group(a + r / kParts * a_stride + r % kParts);
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v)
            sums[r][v] = Math::multiply_add(group, b_row[v], sums[r][v]);
        }
        a += a_step;
        b += b_stride;
      } while (--steps > 0);
    } while (left > 0);

    const bool accumulate = block.accumulate;
    const Vector sign = hn::Set(tag, static_cast<Sum>(block.sign));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r, c += c_stride) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        Sum* const to = c + v * kLanes;
        Vector result = sums[r * kParts][v];
        if constexpr (kParts == 2) result = hn::Add(result, rotated(sums[2 * r + 1][v]));
        if (accumulate) {
          result = hn::MulAdd(sign, result,
                              is_partial(v) ? hn::LoadN(tag, to, last_lanes) : hn::LoadU(tag, to));
        }
        is_partial(v) ? hn::StoreN(result, tag, to, last_lanes) : hn::StoreU(result, tag, to);
      }
    }
  }

  template <int kRows, int kVectors>
  static void multiply_edge(const GemmBlock& block, const Term* b, Sum* c, int64_t columns) {
    constexpr int kBefore = (kVectors - 1) * kLanes;
    if constexpr (kVectors > 1) {
      if (columns <= kBefore) return multiply_edge<kRows, kVectors - 1>(block, b, c, columns);
    }
    multiply_tile<kRows, kVectors, true>(block, b, c, columns - kBefore);
  }

  template <int kRows>
  static void multiply_strip(const GemmBlock& strip) {
    if constexpr (kRows > 1) {
      if (strip.rows < kRows) return multiply_strip<kRows - 1>(strip);
    }
    const Term* b = static_cast<const Term*>(strip.b);
    Sum* c = static_cast<Sum*>(strip.c);
    int64_t left = strip.columns;
    for (; left >= kPanelWidth; left -= kPanelWidth, b += strip.panel_stride, c += kPanelWidth) {
      multiply_tile<kRows, kPanelVectors, false>(strip, b, c, 0);
    }
    if (left > 0) multiply_edge<kRows, kPanelVectors>(strip, b, c, left);
  }

  /// A few columns of b stay in L1 while the rows of a pass them.
  template <int kRows, int kColumns>
  static void dot_columns(const GemmBlock& block, int64_t column) {
    const int64_t passes = ceil_div(block.rows, kRows);
    const int64_t height = ceil_div(block.rows, passes);
    for (; column + kColumns <= block.columns; column += kColumns) {
      for (int64_t pass = 0, row = 0; row < block.rows; ++pass, row += height)
        dot_tile<kRows, kColumns>(block, row, std::min(height, block.rows - row), column, pass);
    }
    if constexpr (kColumns > 1) dot_columns<kRows, 1>(block, column);
  }

  template <int kRows, int kColumns>
  static HWY_NOINLINE void dot_tile(const GemmBlock& block, int64_t row, int64_t rows,
                                    int64_t column, int64_t pass) {
    if constexpr (kRows > 1) {
      if (rows < kRows) return dot_tile<kRows - 1, kColumns>(block, row, rows, column, pass);
    }
    const Tag tag;
    const Term* a = static_cast<const Term*>(block.a) + row * block.a_stride;
    const Term* b = static_cast<const Term*>(block.b) + column * block.b_stride;
    Vector sums[kRows * kParts][kColumns];
    for (auto& line : sums) std::fill_n(line, kColumns, hn::Zero(tag));

    const auto step = [&](const auto& read) HWY_ATTR {
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) {
        const Vector from_b = read(b + j * block.b_stride);
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
          const Vector from_a = read(a + r * block.a_stride);
          sums[r * kParts][j] = Math::multiply_add(from_a, from_b, sums[r * kParts][j]);
          if constexpr (kParts == 2) {
            sums[2 * r + 1][j] =
                Math::multiply_add(from_a, hn::Reverse2(tag, from_b), sums[2 * r + 1][j]);
          }
        }
      }
    };
    // With this much arithmetic between the loads, the hardware's prefetcher falls behind. So each
    // pass over these columns fetches its share of the next ones.
    const bool prefetches = block.rows * kParts > 2;
    const int64_t passes = ceil_div(block.rows, kDotRows);
    const int64_t terms_ahead = ceil_div(kTerms, passes);
    int64_t ahead = kColumns * block.b_stride + pass * block.depth / passes;
    int64_t k = 0;
    for (; k + kTerms <= block.depth; k += kTerms, ahead += terms_ahead) {
      step([&](const Term* line) HWY_ATTR { return load(line + k); });
      for (int j = 0; prefetches && j < kColumns; ++j)
        __builtin_prefetch(b + ahead + j * block.b_stride, 0, 2);
    }
    if (k < block.depth) {
      step([&](const Term* line) HWY_ATTR { return load_first(line + k, block.depth - k); });
    }

#pragma GCC unroll 8
    for (int r = 0; r < kRows * kParts; ++r) {
      Sum* const c = static_cast<Sum*>(block.c) + (row + r / kParts) * block.c_stride +
                     column * kParts + r % kParts;
#pragma GCC unroll 8
      for (int j = 0; j < kColumns; ++j) {
        Vector lanes = sums[r][j];
        // The products of two imaginary parts count against the real part.
        if constexpr (kParts == 2) lanes = r % 2 == 0 ? hn::OddEven(hn::Neg(lanes), lanes) : lanes;
        const Sum sum = hn::ReduceSum(tag, lanes);
        Sum& to = c[j * kParts];
        to = block.accumulate ? to + static_cast<Sum>(block.sign) * sum : sum;
      }
    }
  }
};

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
