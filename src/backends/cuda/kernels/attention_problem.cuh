#pragma once

// The argument of the attention kernels for tensor cores. The host includes this file too.

#include "gemm_problem.cuh"

namespace numweft::cuda {

/// Every pass has pairs of arrays, of which the first is as wide as a query, and the second as a
/// value. Some rows of the resident pair stay in a block's shared memory, while all rows of the
/// other pair are streamed through it.
///
/// | Pass              | Resident            | Streamed            | Results      |
/// | Forward           | queries             | keys, values        | -, result    |
/// | Queries' gradient | queries, cotangents | keys, values        | queries, -   |
/// | Keys' gradient    | keys, values        | queries, cotangents | keys, values |
struct AttentionProblem {
  // NOLINTBEGIN(modernize-avoid-c-arrays): NVRTC has no <array>
  int queries;
  int keys;
  int widths[2];
  /// How many heads the resident arrays have.
  int heads;
  int gqa_group_size;
  int tiles_in_head;
  int tiles;
  /// A block takes this many neighbouring tiles at a time.
  int run;
  float scale;
  StridedMatrices resident[2];
  StridedMatrices streamed[2];
  StridedMatrices results[2];
  StridedMatrices mask;
  StridedMatrices lengths;
  /// Each query's row maximum, inverse sum and delta.
  StridedMatrices statistics[3];
  // NOLINTEND(modernize-avoid-c-arrays)
};

}  // namespace numweft::cuda
