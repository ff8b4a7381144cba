#include "backends/cpu/gemm/microkernels.h"
#include "primitives/matmul.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/microkernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Six rows of this many accumulators, a row of b and an element of a fill the register file.
constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

template <class T>
constexpr int kLanes = hn::MaxLanes(hn::ScalableTag<T>());

/// One register tile. With `kEdge`, the last vector of each row has only `last_lanes` elements.
template <class T, int kRows, int kVectors, bool kEdge>
HWY_NOINLINE void multiply_tile(const GemmBlock& block, const T* a, const T* b, T* c,
                                size_t last_lanes) {
  const hn::ScalableTag<T> tag;
  using Vector = hn::Vec<decltype(tag)>;
  const auto load = [&](const T* row, int v) HWY_ATTR {
    return kEdge && v == kVectors - 1 ? hn::LoadN(tag, row + v * kLanes<T>, last_lanes)
                                      : hn::LoadU(tag, row + v * kLanes<T>);
  };
  const int64_t a_stride = block.a_stride;
  const int64_t b_stride = block.b_stride;
  const int64_t c_stride = block.c_stride;

  Vector sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::Zero(tag);
      __builtin_prefetch(c + r * c_stride + v * kLanes<T>, 1);
    }
  }

  const T* const end = a + block.depth;
  do {
    Vector b_row[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) b_row[v] = load(b, v);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vector element = hn::Set(tag, a[r * a_stride]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(element, b_row[v], sums[r][v]);
    }
    b += b_stride;
  } while (++a != end);

  const bool accumulate = block.accumulate;
  const Vector sign = hn::Set(tag, static_cast<T>(block.sign));
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r, c += c_stride) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const Vector result = accumulate ? hn::MulAdd(sign, sums[r][v], load(c, v)) : sums[r][v];
      if (kEdge && v == kVectors - 1) {
        hn::StoreN(result, tag, c + v * kLanes<T>, last_lanes);
      } else {
        hn::StoreU(result, tag, c + v * kLanes<T>);
      }
    }
  }
}

template <class T, int kRows, int kVectors = kPanelVectors>
void multiply_edge(const GemmBlock& block, const T* a, const T* b, T* c, int64_t columns) {
  constexpr int kBefore = (kVectors - 1) * kLanes<T>;
  if constexpr (kVectors > 1) {
    if (columns <= kBefore) return multiply_edge<T, kRows, kVectors - 1>(block, a, b, c, columns);
  }
  multiply_tile<T, kRows, kVectors, true>(block, a, b, c, columns - kBefore);
}

/// A strip of a stays in L1 while the panels of b stream past it from L2.
template <class T, int kRows = kTileRows>
void multiply_strip(const GemmBlock& block, const T* a, T* c, int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<T, kRows - 1>(block, a, c, rows);
  }
  constexpr int kWidth = kPanelVectors * kLanes<T>;
  const T* b = static_cast<const T*>(block.b);
  int64_t left = block.columns;
  for (; left >= kWidth; left -= kWidth, b += block.panel_stride, c += kWidth) {
    multiply_tile<T, kRows, kPanelVectors, false>(block, a, b, c, 0);
  }
  if (left > 0) multiply_edge<T, kRows>(block, a, b, c, left);
}

template <class T>
void outer_products(const GemmBlock& block) {
  for (int64_t row = 0; row < block.rows; row += kTileRows) {
    multiply_strip(block, static_cast<const T*>(block.a) + row * block.a_stride,
                   static_cast<T*>(block.c) + row * block.c_stride, block.rows - row);
  }
}

template <class T, int kRows, int kColumns>
void dot_tile(const GemmBlock& block, int64_t column) {
  const hn::ScalableTag<T> tag;
  using Vector = hn::Vec<decltype(tag)>;
  const T* a = static_cast<const T*>(block.a);
  const T* b = static_cast<const T*>(block.b) + column * block.b_stride;
  Vector sums[kRows][kColumns];
  for (auto& row : sums) std::fill_n(row, kColumns, hn::Zero(tag));

  const auto step = [&](const auto& load) HWY_ATTR {
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) {
      const Vector from_b = load(b + j * block.b_stride);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        sums[r][j] = hn::MulAdd(load(a + r * block.a_stride), from_b, sums[r][j]);
      }
    }
  };
  int64_t k = 0;
  for (; k + kLanes<T> <= block.depth; k += kLanes<T>) {
    step([&](const T* row) HWY_ATTR { return hn::LoadU(tag, row + k); });
  }
  if (k < block.depth) {
    step([&](const T* row) HWY_ATTR { return hn::LoadN(tag, row + k, block.depth - k); });
  }

#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    T* c = static_cast<T*>(block.c) + r * block.c_stride + column;
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) {
      const T sum = hn::ReduceSum(tag, sums[r][j]);
      c[j] = block.accumulate ? c[j] + static_cast<T>(block.sign) * sum : sum;
    }
  }
}

template <class T, int kRows = kMostDotRows>
void dot_products(const GemmBlock& block) {
  if constexpr (kRows > 1) {
    if (block.rows < kRows) return dot_products<T, kRows - 1>(block);
  }
  // Several columns at once keep several streams from memory in flight.
  constexpr int kColumns = kRows == 1 ? 8 : kRows == 2 ? 4 : kPanelVectors;
  int64_t column = 0;
  for (; column + kColumns <= block.columns; column += kColumns) {
    dot_tile<T, kRows, kColumns>(block, column);
  }
  for (; column < block.columns; ++column) dot_tile<T, kRows, 1>(block, column);
}

template <class T>
Microkernels kernels_for() {
  return {kPanelVectors * kLanes<T>, outer_products<T>, dot_products<T>};
}

}  // namespace

Microkernels find_gemm_microkernels(DType dtype) {
  if (dtype == float32) return kernels_for<float>();
  if (dtype == float64) return kernels_for<double>();
  return itemsize(dtype) == 4 ? kernels_for<uint32_t>() : kernels_for<uint64_t>();
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_gemm_microkernels);

Microkernels gemm_microkernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_gemm_microkernels)(dtype);
}

}  // namespace numweft::cpu
#endif
