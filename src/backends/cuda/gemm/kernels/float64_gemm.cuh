#pragma once

// The float64 product on warp-level tensor cores, for sm_80 and later. A block takes one tile, and
// each of its warps both loads and multiplies.

#include "float64_fragments.cuh"

/// How many steps before a tile's end an update starts to fetch c.
constexpr int kPrefetchSteps = 4;

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_wmma(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(128) double ring[];
  const Tile tile = start_only_tile(problem);
  if ((kIsGrouped && tile.steps() == 0) || is_emulated(problem)) return;
  LoaderOfA<kThreads> a(problem.a, tile, tile.row, problem.m);
  LoaderOfB<kThreads> b(problem.b, tile, tile.column, problem.n);
  const auto copy_step = [&](int stage) {
    a.copy(ring + stage * kStageElements);
    b.copy(ring + stage * kStageElements + kAElements);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) copy_step(stage);
  asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 1) : "memory");
  __syncthreads();

  WarpTile sums;
  sums.start(ring);
#pragma unroll 1
  for (int left = tile.steps(), stage = 0; left > 0; --left) {
    if (left == min(tile.steps(), kPrefetchSteps)) prefetch_updated<kThreads>(problem, tile);
    const int spent = stage;
    stage = stage == kStages - 1 ? 0 : stage + 1;
    // After the last step comes one of zeros, which is safe to read.
    sums.add_step(ring + spent * kStageElements, /*is_last=*/false, [&] {
      asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
      __syncthreads();
      copy_step(spent);
      return ring + stage * kStageElements;
    });
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  sums.finish_and_store(problem, tile);
}
