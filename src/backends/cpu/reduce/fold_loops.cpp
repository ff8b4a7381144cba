// Loops that fold runs of elements, or the columns of a few rows.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "backends/cpu/map/loops.h"
#include "backends/cpu/reduce/fold_loops.h"
#include "core/dtypes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduce/fold_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/map/loop_shapes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

using ir::Fold;

/// A longer sum of floats is cut in two.
constexpr int64_t kLongestPlainSum = 4096;

constexpr int64_t kRowsAhead = 32;

constexpr bool selects(Fold fold) { return fold == Fold::kMaximum || fold == Fold::kMinimum; }

/// Integer folds are associative, so the compiler vectorises this plain loop.
template <class T, Fold kFold>
void integer_fold(void* result, const void* a, const void* /*b*/, const void* /*c*/,
                  int64_t count) {
  // The arithmetic is unsigned and at least as wide as an int, so that overflow wraps.
  using Wrapping = std::make_unsigned_t<std::common_type_t<T, int>>;
  const T* x = static_cast<const T*>(a);
  T total = selects(kFold) ? x[0] : T{kFold == Fold::kProduct};
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (kFold == Fold::kSum) total = T(Wrapping(total) + Wrapping(x[i]));
    if constexpr (kFold == Fold::kProduct) total = T(Wrapping(total) * Wrapping(x[i]));
    if constexpr (kFold == Fold::kMaximum) total = x[i] > total ? x[i] : total;
    if constexpr (kFold == Fold::kMinimum) total = x[i] < total ? x[i] : total;
  }
  *static_cast<T*>(result) = total;
}

template <Fold kFold, class Vector>
Vector joined(Vector a, Vector b) {
  if constexpr (kFold == Fold::kSum) return hn::Add(a, b);
  if constexpr (kFold == Fold::kProduct) return hn::Mul(a, b);
  if constexpr (kFold == Fold::kMaximum) return hn::Max(a, b);
  if constexpr (kFold == Fold::kMinimum) return hn::Min(a, b);
}

template <Fold kFold, class Tag>
hn::TFromD<Tag> across_lanes(Tag tag, hn::Vec<Tag> x) {
  if constexpr (kFold == Fold::kSum) return hn::ReduceSum(tag, x);
  if constexpr (kFold == Fold::kMaximum) return hn::ReduceMax(tag, x);
  if constexpr (kFold == Fold::kMinimum) return hn::ReduceMin(tag, x);
  if constexpr (kFold == Fold::kProduct) {
    std::array<hn::TFromD<Tag>, hn::MaxLanes(Tag())> lanes;
    hn::StoreU(x, tag, lanes.data());
    return std::accumulate(lanes.begin() + 1, lanes.end(), lanes[0], std::multiplies());
  }
}

/// What is folded: the first operand's elements, those of them that are not NaN, their squares, or
/// their products with the second's.
enum class Terms : uint8_t { kElements, kNumbers, kSquares, kProducts };

template <class T, Fold kFold, Terms kTerms = Terms::kElements>
HWY_INLINE T fold_floats(const T* x, const T* y, int64_t count) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  constexpr T kLoser = kFold == Fold::kMaximum ? -kInfinity : kInfinity;
  const auto identity = hn::Set(tag, selects(kFold) ? kLoser : T{kFold == Fold::kProduct});
  // SIMD maximum and minimum may drop NaN, so it is tracked separately.
  auto is_nan = hn::MaskFalse(tag);
  const auto fold = [&](auto total, auto next, auto factor) HWY_ATTR {
    if constexpr (kTerms == Terms::kNumbers)
      return hn::IfThenElse(hn::IsNaN(next), total, joined<kFold>(total, next));
    if constexpr (selects(kFold)) is_nan = hn::Or(is_nan, hn::IsNaN(next));
    return joined<kFold>(total, kTerms == Terms::kElements ? next : hn::Mul(next, factor));
  };
  auto first = identity;
  int64_t i = 0;
  if (count >= 4 * lanes) {
    auto second = identity;
    auto third = identity;
    auto fourth = identity;
    for (; i + 4 * lanes <= count; i += 4 * lanes) {
      first = fold(first, hn::LoadU(tag, x + i), hn::LoadU(tag, y + i));
      second = fold(second, hn::LoadU(tag, x + i + lanes), hn::LoadU(tag, y + i + lanes));
      third = fold(third, hn::LoadU(tag, x + i + 2 * lanes), hn::LoadU(tag, y + i + 2 * lanes));
      fourth = fold(fourth, hn::LoadU(tag, x + i + 3 * lanes), hn::LoadU(tag, y + i + 3 * lanes));
    }
    first = joined<kFold>(joined<kFold>(first, second), joined<kFold>(third, fourth));
  }
  for (; i + lanes <= count; i += lanes)
    first = fold(first, hn::LoadU(tag, x + i), hn::LoadU(tag, y + i));
  if (i < count) {
    first = fold(first, hn::LoadNOr(identity, tag, x + i, count - i),
                 hn::LoadNOr(identity, tag, y + i, count - i));
  }
  const bool has_no_number = kTerms == Terms::kNumbers && std::all_of(x, x + count, [](T element) {
                               return std::isnan(element);
                             });
  return hn::AllFalse(tag, is_nan) && !has_no_number ? across_lanes<kFold>(tag, first)
                                                     : std::numeric_limits<T>::quiet_NaN();
}

template <class T, Fold kFold, Terms kTerms = Terms::kElements>
HWY_NOINLINE void float_fold(void* result, const void* a, const void* b, const void* /*c*/,
                             int64_t count) {
  const T* x = static_cast<const T*>(a);
  const T* y = kTerms == Terms::kProducts ? static_cast<const T*>(b) : x;
  if (kFold != Fold::kSum || count <= kLongestPlainSum) {
    *static_cast<T*>(result) = fold_floats<T, kFold, kTerms>(x, y, count);
    return;
  }
  // Pairwise summation keeps the error of a long sum from growing with its length.
  const int64_t half = count / 128 * 64;
  std::array<T, 2> sums;
  float_fold<T, kFold, kTerms>(sums.data(), x, y, nullptr, half);
  float_fold<T, kFold, kTerms>(&sums[1], x + half, y + half, nullptr, count - half);
  *static_cast<T*>(result) = sums[0] + sums[1];
}

template <class T, Fold kFold, Terms kTerms = Terms::kElements>
HWY_FLATTEN void fold_rows(void* results, const void* first, int64_t stride, int64_t rows,
                           int64_t length) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* const x = static_cast<const T*>(first) + row * stride;
    // A row shorter than a vector is a masked load, which AMD's prefetchers do not follow.
    __builtin_prefetch(x + kRowsAhead * stride);
    if constexpr (std::is_floating_point_v<T>) {
      T* const result = static_cast<T*>(results) + row;
      if (kFold == Fold::kSum && length > kLongestPlainSum) {
        float_fold<T, Fold::kSum>(result, x, x, nullptr, length);
      } else {
        *result = fold_floats<T, kFold, kTerms>(x, x, length);
      }
    } else {
      integer_fold<T, kFold>(static_cast<T*>(results) + row, x, nullptr, nullptr, length);
    }
  }
}

/// The fold of `kRows` vectors, which `load` reads from pointers that are `stride` apart.
template <Fold kFold, int kRows>
HWY_INLINE auto fold_tree(const auto* x, int64_t stride, const auto& load, auto& is_nan) {
  if constexpr (kRows == 1) {
    const auto vector = load(x);
    if constexpr (selects(kFold)) is_nan = hn::Or(is_nan, hn::IsNaN(vector));
    return vector;
  } else {
    return joined<kFold>(
        fold_tree<kFold, kRows / 2>(x, stride, load, is_nan),
        fold_tree<kFold, kRows - kRows / 2>(x + kRows / 2 * stride, stride, load, is_nan));
  }
}

template <class T, Fold kFold>
HWY_FLATTEN void fold_columns(void* results, const void* first, int64_t stride, int64_t rows,
                              int64_t count) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  T* const totals = static_cast<T*>(results);
  const T* x = static_cast<const T*>(first);
  const int64_t whole = count / lanes * lanes;
  const auto load_whole = [&](const T* p) HWY_ATTR { return hn::LoadU(tag, p); };
  const auto load_rest = [&](const T* p) HWY_ATTR { return hn::LoadN(tag, p, count - whole); };
  // A load would wait long for a masked store, so the last columns' totals stay in a register.
  auto rest = load_rest(totals + whole);
  const auto take_groups = [&]<int kRows>(std::integral_constant<int, kRows>) HWY_ATTR {
    const auto folded = [&](auto total, int64_t column, const auto& load) HWY_ATTR {
      auto is_nan = hn::IsNaN(total);
      total = joined<kFold>(total, fold_tree<kFold, kRows>(x + column, stride, load, is_nan));
      return selects(kFold) ? hn::IfThenElse(is_nan, hn::NaN(tag), total) : total;
    };
    for (; rows >= kRows; rows -= kRows, x += kRows * stride) {
      for (int64_t i = 0; i < whole; i += lanes)
        hn::StoreU(folded(load_whole(totals + i), i, load_whole), tag, totals + i);
      if (whole < count) rest = folded(rest, whole, load_rest);
      // Nor do AMD's prefetchers follow rows of which much is such a load.
      for (int row = 0; whole < count && count < 4 * lanes && row < kRows; ++row) {
        __builtin_prefetch(x + (kRowsAhead + row) * stride);
        __builtin_prefetch(x + (kRowsAhead + row) * stride + whole);
      }
    }
  };
  take_groups(std::integral_constant<int, 8>());
  take_groups(std::integral_constant<int, 4>());
  take_groups(std::integral_constant<int, 3>());
  take_groups(std::integral_constant<int, 2>());
  take_groups(std::integral_constant<int, 1>());
  hn::StoreN(rest, tag, totals + whole, count - whole);
}

/// The sum of a * b, or of conj(a) * b. Real and imaginary parts alternate along the lanes, and are
/// told apart only at the end.
template <class T, bool kConjugates>
void complex_dot(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const T* x = static_cast<const T*>(a);
  const T* y = static_cast<const T*>(b);
  T* parts = static_cast<T*>(result);
  auto straight = hn::Zero(tag);
  auto crossed = straight;
  const auto add = [&](auto left, auto right) HWY_ATTR {
    straight = hn::Add(straight, hn::Mul(left, right));
    crossed = hn::Add(crossed, hn::Mul(left, hn::Reverse2(tag, right)));
  };
  int64_t i = 0;
  for (; i + lanes <= 2 * count; i += lanes) add(hn::LoadU(tag, x + i), hn::LoadU(tag, y + i));
  add(hn::LoadN(tag, x + i, 2 * count - i), hn::LoadN(tag, y + i, 2 * count - i));
  parts[0] = hn::ReduceSum(tag, kConjugates ? straight : hn::OddEven(hn::Neg(straight), straight));
  parts[1] = hn::ReduceSum(tag, kConjugates ? hn::OddEven(hn::Neg(crossed), crossed) : crossed);
}

/// Real and imaginary parts alternate along the lanes, and are told apart only at the end.
template <class T>
HWY_FLATTEN void sum_complex_rows(void* results, const void* first, int64_t stride, int64_t rows,
                                  int64_t length) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (int64_t row = 0; row < rows; ++row) {
    const T* const x = static_cast<const T*>(first) + 2 * row * stride;
    auto total = hn::Zero(tag);
    auto no_nan = hn::MaskFalse(tag);
    int64_t i = 0;
    for (; i + 4 * lanes <= 2 * length; i += 4 * lanes)
      total += fold_tree<Fold::kSum, 4>(
          x + i, lanes, [&](const T* p) HWY_ATTR { return hn::LoadU(tag, p); }, no_nan);
    for (; i < 2 * length; i += lanes) total += hn::LoadN(tag, x + i, 2 * length - i);
    static_cast<T*>(results)[2 * row] = hn::ReduceSum(tag, hn::OddEven(hn::Zero(tag), total));
    static_cast<T*>(results)[2 * row + 1] = hn::ReduceSum(tag, hn::OddEven(total, hn::Zero(tag)));
  }
}

template <class T>
void sum_complex_columns(void* totals, const void* first, int64_t stride, int64_t rows,
                         int64_t count) {
  fold_columns<T, Fold::kSum>(totals, first, 2 * stride, rows, 2 * count);
}

template <Fold kFold>
Loop fold_of(DType type) {
  return visit_real_type(type, []<class T>(T) -> Loop {
    if constexpr (std::is_floating_point_v<T>) {
      return float_fold<T, kFold>;
    } else {
      return integer_fold<T, kFold>;
    }
  });
}

template <Fold kFold>
RowsFolder rows_folder_of(DType type, bool skips_nan) {
  return visit_real_type(type, [&]<class T>(T) -> RowsFolder {
    if constexpr (selects(kFold) && std::is_floating_point_v<T>) {
      if (skips_nan) return fold_rows<T, kFold, Terms::kNumbers>;
    }
    return fold_rows<T, kFold>;
  });
}

}  // namespace

Loop find_fold(Fold fold, DType type) {
  switch (fold) {
    case Fold::kSum: return fold_of<Fold::kSum>(type);
    case Fold::kProduct: return fold_of<Fold::kProduct>(type);
    case Fold::kMaximum: return fold_of<Fold::kMaximum>(type);
    default: return fold_of<Fold::kMinimum>(type);
  }
}

Loop find_squares(DType type) {
  return type == float32 ? float_fold<float, Fold::kSum, Terms::kSquares>
                         : float_fold<double, Fold::kSum, Terms::kSquares>;
}

RowsFolder find_rows(Fold fold, DType type, bool skips_nan) {
  if (is_complex(type))
    return type == complex64 ? sum_complex_rows<float> : sum_complex_rows<double>;
  switch (fold) {
    case Fold::kSum: return rows_folder_of<Fold::kSum>(type, skips_nan);
    case Fold::kProduct: return rows_folder_of<Fold::kProduct>(type, skips_nan);
    case Fold::kMaximum: return rows_folder_of<Fold::kMaximum>(type, skips_nan);
    default: return rows_folder_of<Fold::kMinimum>(type, skips_nan);
  }
}

ColumnsFolder find_columns(Fold fold, DType type) {
  if (is_complex(type))
    return type == complex64 ? sum_complex_columns<float> : sum_complex_columns<double>;
  const auto of = [&]<class T>(T) -> ColumnsFolder {
    if (fold == Fold::kSum) return fold_columns<T, Fold::kSum>;
    if (fold == Fold::kMaximum) return fold_columns<T, Fold::kMaximum>;
    return fold == Fold::kMinimum ? fold_columns<T, Fold::kMinimum> : nullptr;
  };
  return type == float32 ? of(float{}) : type == float64 ? of(double{}) : nullptr;
}

Loop find_dot(DType type, bool conjugates) {
  if (type == complex64) return conjugates ? complex_dot<float, true> : complex_dot<float, false>;
  if (type == complex128)
    return conjugates ? complex_dot<double, true> : complex_dot<double, false>;
  return type == float32 ? float_fold<float, Fold::kSum, Terms::kProducts>
                         : float_fold<double, Fold::kSum, Terms::kProducts>;
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_fold);
HWY_EXPORT(find_squares);
HWY_EXPORT(find_rows);
HWY_EXPORT(find_columns);
HWY_EXPORT(find_dot);

Loop find_fold_loop(ir::Fold fold, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_fold)(fold, type);
}

Loop find_squares_loop(DType type) { return HWY_DYNAMIC_DISPATCH(find_squares)(type); }

RowsFolder find_rows_folder(ir::Fold fold, DType type, bool skips_nan) {
  return HWY_DYNAMIC_DISPATCH(find_rows)(fold, type, skips_nan);
}

ColumnsFolder find_columns_folder(ir::Fold fold, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_columns)(fold, type);
}

Loop find_dot_loop(DType type, bool conjugates) {
  return HWY_DYNAMIC_DISPATCH(find_dot)(type, conjugates);
}

}  // namespace numweft::cpu
#endif
