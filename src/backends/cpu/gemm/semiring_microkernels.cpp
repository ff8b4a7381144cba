// The microkernel of products over other semirings than sums of products.

#include <algorithm>

#include "backends/cpu/gemm/microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/semiring_microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kRows = 4;
constexpr int kVectors = 2;

/// `kIsTame` promises that neither value is NaN, which allows one plain minimum or maximum.
template <ir::Fold kFold, bool kIsTame = false, class Vector>
HWY_INLINE Vector fold(Vector a, Vector b) {
  constexpr bool kMayBeNan = hwy::IsFloat<hn::TFromV<Vector>>() && !kIsTame;
  if constexpr (kFold == ir::Fold::kSum) {
    return hn::Add(a, b);
  } else if constexpr (kMayBeNan && HWY_ARCH_X86) {
    // These give their second operand if either is NaN, and more bits leave a NaN one.
    return kFold == ir::Fold::kMinimum ? hn::Or(hn::Min(a, b), hn::Min(b, a))
                                       : hn::Or(hn::Max(a, b), hn::Max(b, a));
  } else if constexpr (kMayBeNan) {
    return hn::IfThenElse(
        hn::Or(kFold == ir::Fold::kMinimum ? hn::Lt(a, b) : hn::Gt(a, b), hn::IsNaN(a)), a, b);
  } else {
    return kFold == ir::Fold::kMinimum ? hn::Min(a, b) : hn::Max(a, b);
  }
}

/// The panels of b are whole, whatever lies in the columns past the last.
template <class T, Semiring kSemiring, bool kIsTame>
void fold_tile(const GemmBlock& block, int64_t row, int64_t column, const T* b) {
  constexpr ir::Fold kAcross = folds_of(kSemiring).across;

  const hn::ScalableTag<T> tag;
  constexpr int kLanes = hn::MaxLanes(tag);
  // Past the edge, it takes the last row again.
  const T* a[kRows];
  for (int r = 0; r < kRows; ++r)
    a[r] = static_cast<const T*>(block.a) + std::min(row + r, block.rows - 1) * block.a_stride;
  const auto term = [&](int r, int v, int64_t k) HWY_ATTR {
    const auto x = hn::Set(tag, a[r][k]);
    const auto y = hn::LoadU(tag, b + k * block.b_stride + v * kLanes);
    if constexpr (kSemiring == Semiring::kPlusSquaredDistance) {
      return hn::Mul(hn::Sub(x, y), hn::Sub(x, y));
    } else if constexpr (measures_distances(kSemiring)) {
      return hn::AbsDiff(x, y);
    } else {
      return fold<folds_of(kSemiring).within>(x, y);
    }
  };

  hn::Vec<decltype(tag)> totals[kRows * kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows * kVectors; ++i) totals[i] = term(i / kVectors, i % kVectors, 0);
  for (int64_t k = 1; k < block.depth; ++k) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kVectors; ++i)
      totals[i] = fold<kAcross, kIsTame>(term(i / kVectors, i % kVectors, k), totals[i]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t first = column + i % kVectors * kLanes;
    if (row + i / kVectors >= block.rows || first >= block.columns) continue;
    T* const c = static_cast<T*>(block.c) + (row + i / kVectors) * block.c_stride + first;
    const auto count = static_cast<size_t>(block.columns - first);
    hn::StoreN(block.accumulate ? fold<kAcross>(totals[i], hn::LoadN(tag, c, count)) : totals[i],
               tag, c, count);
  }
}

/// Whether no sum of two elements can be NaN, which halves the work. The infinity that stands for
/// "no path" is allowed.
template <class T, Semiring kSemiring>
bool has_tame_sums(const GemmBlock& block, int width) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  int wild = 0;
  const auto look = [&](const T* x, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      wild |= !(kSemiring == Semiring::kMinPlus ? x[i] > -kInfinity : x[i] < kInfinity);
  };
  for (int64_t row = 0; row < block.rows; ++row)
    look(static_cast<const T*>(block.a) + row * block.a_stride, block.depth);
  const T* b = static_cast<const T*>(block.b);
  for (int64_t column = 0; column < block.columns; column += width, b += block.panel_stride) {
    for (int64_t k = 0; k < block.depth; ++k) look(b + k * block.b_stride, width);
  }
  return wild == 0;
}

template <class T, Semiring kSemiring>
Microkernels kernels_for() {
  constexpr bool kMayBeTame =
      hwy::IsFloat<T>() && (kSemiring == Semiring::kMinPlus || kSemiring == Semiring::kMaxPlus);
  constexpr int kWidth = kVectors * hn::MaxLanes(hn::ScalableTag<T>());
  const auto outer_products = [](const GemmBlock& block) {
    auto* run = fold_tile<T, kSemiring, false>;
    if constexpr (kMayBeTame) {
      if (has_tame_sums<T, kSemiring>(block, kWidth)) run = fold_tile<T, kSemiring, true>;
    }
    for (int64_t row = 0; row < block.rows; row += kRows) {
      const T* b = static_cast<const T*>(block.b);
      for (int64_t column = 0; column < block.columns; column += kWidth, b += block.panel_stride)
        run(block, row, column, b);
    }
  };
  return {kWidth, outer_products, nullptr};
}

template <class T>
Microkernels kernels_for(Semiring semiring) {
  if constexpr (hwy::IsFloat<T>()) {
    if (semiring == Semiring::kPlusSquaredDistance)
      return kernels_for<T, Semiring::kPlusSquaredDistance>();
    if (semiring == Semiring::kPlusDistance) return kernels_for<T, Semiring::kPlusDistance>();
    if (semiring == Semiring::kMaxDistance) return kernels_for<T, Semiring::kMaxDistance>();
  }
  switch (semiring) {
    case Semiring::kMinPlus: return kernels_for<T, Semiring::kMinPlus>();
    case Semiring::kMaxPlus: return kernels_for<T, Semiring::kMaxPlus>();
    case Semiring::kMaxMin: return kernels_for<T, Semiring::kMaxMin>();
    case Semiring::kMinMax: return kernels_for<T, Semiring::kMinMax>();
    default: return kernels_for<T, Semiring::kPlusMax>();
  }
}

}  // namespace

Microkernels find_semiring_microkernels(DType dtype, Semiring semiring) {
  switch (dtype) {
    case float32: return kernels_for<float>(semiring);
    case float64: return kernels_for<double>(semiring);
    case int32: return kernels_for<int32_t>(semiring);
    case int64: return kernels_for<int64_t>(semiring);
    case uint32: return kernels_for<uint32_t>(semiring);
    default: return kernels_for<uint64_t>(semiring);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_semiring_microkernels);

Microkernels semiring_microkernels(DType dtype, Semiring semiring) {
  return HWY_DYNAMIC_DISPATCH(find_semiring_microkernels)(dtype, semiring);
}

}  // namespace numweft::cpu
#endif
