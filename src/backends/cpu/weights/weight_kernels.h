#pragma once

// The CPU's inner loops for quantised and narrow weights.

#include <cstdint>

#include "primitives/weight_product.h"

namespace numweft::cpu {

/// A group of 32 elements of x, rounded to multiples of a step, for integer dot products.
struct RoundedGroup {
  std::array<int8_t, kGroupWeights> codes;
  /// 1/127 of the largest magnitude, or NaN if an element is not finite.
  float step;
  /// The sum of the rounded elements, which the weights' offset multiplies.
  float sum;
  /// What the weights' zero point adds to the dot product of the codes: for each half if the format
  /// scales halves, or else the first for both.
  std::array<int32_t, 2> corrections;
};

/// Rows of x times one tile of weights, or up to 16 rows of weights that are not quantised.
struct WeightStrip {
  /// RoundedGroups for quantised weights, and otherwise float32.
  const void* x;
  int64_t rows;
  int64_t k;
  const std::byte* weights;
  /// These two describe weights that are not quantised.
  int64_t weight_stride;
  int64_t columns;
  /// Each row has room for 16 sums.
  float* sums;
  int64_t sums_stride;
};

using StripKernel = void (*)(const WeightStrip& strip);

struct BlockKernels {
  void (*round_row)(const float* x, int64_t groups, RoundedGroup* rounded);
  StripKernel multiply;
  /// Writes one row of a tile.
  void (*dequantize_row)(const std::byte* tile, int row, int64_t k, float* values);
};

BlockKernels block_kernels(BlockFormat format);
/// For weights of a dtype of one or two bytes.
StripKernel widening_kernel(DType dtype);

}  // namespace numweft::cpu
