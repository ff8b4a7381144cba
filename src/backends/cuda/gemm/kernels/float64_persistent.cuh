#pragma once

// The float64 product on Hopper: a persistent, warp-specialised kernel. A warpgroup of producers
// keeps a ring of stages full, across the ends of tiles. No barrier holds the consumers together,
// so one warp multiplies while its neighbour on the same tensor core reads fragments or stores.

#include "float64_fragments.cuh"
#include "numweft/cuda/hopper.cuh"

namespace hopper = numweft::hopper;

constexpr int kProducers = 128;

static_assert(kThreads == 32 * kWarps + kProducers);

/// A place in the ring. Shared memory holds the stages, and then two barriers for each.
struct Ring {
  double* base;
  u32 stage = 0;
  u32 phase = 0;

  NUMWEFT_DEVICE double* elements() const { return base + stage * kStageElements; }
  NUMWEFT_DEVICE hopper::Barrier full() const {
    return {hopper::shared_address(base + kStages * kStageElements) + 16 * stage};
  }
  NUMWEFT_DEVICE hopper::Barrier empty() const { return {full().address + 8}; }

  NUMWEFT_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

NUMWEFT_DEVICE void produce(Ring ring, const GemmProblem& problem) {
  for (u32 index = blockIdx.x; index < problem.tiles; index += gridDim.x) {
    const Tile tile(problem, index, 0);
    LoaderOfA<kProducers> a(problem.a, tile, tile.row, problem.m);
    LoaderOfB<kProducers> b(problem.b, tile, tile.column, min(problem.n, tile.column + kColumns));
#pragma unroll 1
    for (int left = tile.steps(); left > 0; --left, ring.advance()) {
      ring.empty().wait(ring.phase ^ 1);
      a.copy(ring.elements());
      b.copy(ring.elements() + kAElements);
      asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(ring.full().address)
                   : "memory");
    }
    // The consumers are now a ring's length from the end of this tile.
    prefetch_updated<kProducers>(problem, tile);
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

NUMWEFT_DEVICE void consume(Ring ring, const GemmProblem& problem) {
  for (u32 index = blockIdx.x; index < problem.tiles; index += gridDim.x) {
    const Tile tile(problem, index, 0);
    if (kIsGrouped && tile.steps() == 0) continue;
    WarpTile sums;
    if (tile.steps() > 0) {
      ring.full().wait(ring.phase);
      sums.start(ring.elements());
    }
#pragma unroll 1
    for (int left = tile.steps(); left > 0; --left) {
      sums.add_step(ring.elements(), left == 1, [&] {
        // Every lane arrives, as compute-sanitizer takes one lane's arrival for a warp as a race.
        ring.empty().arrive();
        ring.advance();
        if (left > 1) ring.full().wait(ring.phase);
        return ring.elements();
      });
    }
    sums.finish_and_store(problem, tile);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    matmul_wmma(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(128) double memory[];
  if (threadIdx.x < kStages) {
    const Ring slot{memory, threadIdx.x};
    slot.full().initialize(kProducers);
    slot.empty().initialize(32 * kWarps);
  }
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (is_emulated(problem)) return;
  if (kHasGroups && blockIdx.x == 0 && threadIdx.x == 0) check_groups(problem);

  // The shuffle shows the compiler that the whole warp has the same value.
  if (__shfl_sync(~0U, threadIdx.x / 32, 0) >= kWarps) {
    hopper::shrink_registers<40>();
    produce({memory}, problem);
  } else {
    hopper::grow_registers<232>();
    consume({memory}, problem);
  }
}
