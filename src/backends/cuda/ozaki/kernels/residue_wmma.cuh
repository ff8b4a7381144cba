#pragma once

// The products of residues, on warp-level tensor cores.

#include "store_residues.cuh"
#include "wmma_pipeline.cuh"

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_residues(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(128) char ring[];
  const Tile tile = start_only_tile(problem);
  if (*problem.needs_native != 0) return;
  WarpSums sums = {};
  multiply_tile(sums, ring, problem, tile);
#pragma unroll
  for (int i = 0; i < kWarpRows / 16; ++i)
    store_residues(sums[i], problem, tile, tile.row + warp_row() + 16 * i,
                   tile.column + warp_column());
}
