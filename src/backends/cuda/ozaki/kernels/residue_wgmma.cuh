#pragma once

// The products of residues on Hopper. The schedule is that of wgmma_gemm.cuh, for operands that are
// known to be K-major bytes.

#include "store_residues.cuh"
#include "wgmma_pipeline.cuh"

NUMWEFT_DEVICE void for_own_tiles(const GemmProblem& problem, int rank, auto visit) {
  wait_for_earlier_kernels();
  // The shuffle shows the compiler that the whole warp has the same value.
  const u32 tiles = __shfl_sync(~0U, *problem.needs_native, 0) != 0 ? 0 : problem.tiles;
  for (u32 index = blockIdx.x / kCluster; index < tiles; index += gridDim.x / kCluster)
    visit(Tile(problem, index, rank));
}

NUMWEFT_DEVICE void load_tile(Ring& ring, const Tile& tile, const TensorMap& a, const TensorMap& b,
                              int rank) {
  const int own_column = rank * (kColumns / kCluster);
  for (int k = 0; k < tile.depth_end; k += kDepth, ring.advance()) {
    ring.empty().wait(ring.phase ^ 1);
    ring.full().arrive_expecting(kStageBytes);
    hopper::load_box(ring.a(), a, {k, tile.row, tile.inner_batch}, ring.full());
    hopper::multicast_box(ring.b() + own_column * 128, b,
                          {k, tile.column + own_column, tile.inner_batch}, ring.full(),
                          (1 << kCluster) - 1);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    matmul_residues(const __grid_constant__ GemmProblem problem,
                    const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b) {
  extern __shared__ char memory[];
  Ring ring{hopper::shared_address(memory + (-hopper::shared_address(memory) & 1023))};
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int rank = hopper::cluster_rank();
  if (threadIdx.x < kStages) {
    const Ring slot{ring.base, threadIdx.x};
    slot.full().initialize(1);
    slot.empty().initialize(kConsumerWarps * kCluster);
    hopper::publish_barriers();
  }
  hopper::cluster_sync();
  let_next_kernel_start();

  if (warp >= kConsumerWarps) {
    hopper::shrink_registers<40>();
    if (warp == kConsumerWarps) {
      for_own_tiles(problem, rank, [&](const Tile& tile) {
        if (threadIdx.x % 32 == 0) load_tile(ring, tile, a, b, rank);
      });
    }
    __syncwarp();
  } else {
    hopper::grow_registers<232>();
    const int first_block = warp / 4 * kRowBlocks;
    for_own_tiles(problem, rank, [&](const Tile& tile) {
      Sums sums;
      multiply_directly(sums, ring, tile.steps(), first_block, [] {});
#pragma unroll
      for (int box = 0; box < kRowBlocks * kColumns / 64; ++box) {
        const int block = box / (kColumns / 64);
        const int column = box % (kColumns / 64) * 64;
        store_residues(sums[block] + column / 2, problem, tile,
                       tile.row + (first_block + block) * 64 + warp % 4 * 16, tile.column + column);
      }
    });
  }
  // A block's barriers must outlive the last arrival from its neighbour.
  hopper::cluster_sync();
}
