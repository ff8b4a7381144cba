#pragma once

// The argument of the tensor-core kernels. The host includes this file too.

namespace numweft::cuda {

/// Strides count elements.
struct StridedMatrices {
  char* data;
  long long outer_batch;
  long long inner_batch;
  long long row;
  long long column;
};

struct GemmProblem {
  int m;
  int n;
  int k;
  int inner_batch;
  /// The tiles of a cluster count as one.
  int tile_rows;
  int tile_columns;
  int tiles;
  /// Outer batch item i sums `piece_length` of k, from i * `piece_step` on.
  int piece_length;
  int piece_step;
  /// The rows of these two are their lines in memory, whichever way round that is.
  StridedMatrices a;
  StridedMatrices b;
  StridedMatrices c;
  StridedMatrices epilogue_operands[8];  // NOLINT(modernize-avoid-c-arrays): NVRTC has no <array>
};

}  // namespace numweft::cuda
