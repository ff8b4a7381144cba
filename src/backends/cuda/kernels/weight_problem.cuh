#pragma once

// The argument of the kernels for products with weights. The host includes this file too.

#include "gemm_problem.cuh"

namespace numweft::cuda {

/// See `WeightProductTask`.
struct WeightProblem {
  /// Where its thread blocks start, in a launch that holds several products.
  unsigned first_block;
  /// The rows of x, in which each part of a float32 counts.
  int m;
  int n;
  int k;
  /// How many thread blocks, or clusters of them, share each run of columns. Each takes a run of
  /// rows, or a group. In a grouped product the last one takes the rows after the last group.
  int slots;
  /// Whether the weights may be read while earlier kernels still run.
  bool weights_are_settled;
  const int* group_ends;
  StridedMatrices x;
  StridedMatrices weights;
  StridedMatrices c;
  StridedMatrices epilogue_operands[8];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
  /// Each is in the low bytes of its word.
  unsigned long long epilogue_scalars[12];  // NOLINT(modernize-avoid-c-arrays)
};

template <int kCount>
struct WeightProblems {
  WeightProblem each[kCount];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace numweft::cuda
