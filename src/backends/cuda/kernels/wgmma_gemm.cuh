#pragma once

// The matrix product on Hopper. A block stays on its multiprocessor and takes one tile after
// another. One thread keeps a ring of steps full by TMA, and two warpgroups multiply: half of each
// tile apiece, or in ping-pong whole tiles in turn.

#include "gemm_tile.cuh"
#include "numweft/cuda/hopper.cuh"

namespace hopper = numweft::hopper;
using hopper::Barrier;
using hopper::SharedAddress;
using hopper::TensorMap;

constexpr int kGroupsPerTile = kPingPong ? 1 : 2;
/// Of 64 rows, for each warpgroup.
constexpr int kRowBlocks = kRows / kGroupsPerTile / 64;
/// 64 rows or columns of a factor take this much of a step, whichever way round they lie.
constexpr u32 kBlockBytes = 64 * 128;
constexpr u32 kABytes = kRows * 128;
constexpr u32 kStageBytes = kABytes + kColumns * 128;
constexpr int kConsumerWarps = 8;

static_assert(kDepth == 64, "a step is one 128-byte swizzled row of k");
static_assert(kRowBlocks * kColumns <= 256, "the sums must fit in a thread's registers");

/// A place in the ring. Shared memory holds the steps, two boxes for each warp, then the barriers.
struct Ring {
  SharedAddress base;
  u32 stage = 0;
  u32 phase = 0;

  static constexpr u32 kBoxesOffset = kStages * kStageBytes;
  static constexpr u32 kBarriersOffset = kBoxesOffset + 2 * kConsumerWarps * kBoxBytes;

  NUMWEFT_DEVICE SharedAddress a() const { return base + stage * kStageBytes; }
  NUMWEFT_DEVICE SharedAddress b() const { return a() + kABytes; }
  NUMWEFT_DEVICE Barrier full() const { return {base + kBarriersOffset + 16 * stage}; }
  NUMWEFT_DEVICE Barrier empty() const { return {full().address + 8}; }

  NUMWEFT_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      phase ^= 1;
    }
  }
  NUMWEFT_DEVICE void skip(u32 steps) {
    phase ^= (stage + steps) / kStages & 1;
    stage = (stage + steps) % kStages;
  }
};

/// A broadcast batch has one matrix in its tensor map.
NUMWEFT_DEVICE hopper::Corner corner(const StridedMatrices& matrices, const Tile& tile, int x,
                                     int y) {
  return {x, y, matrices.inner_batch != 0 ? tile.inner_batch : 0,
          matrices.outer_batch != 0 ? tile.outer_batch : 0};
}

/// Loads one step of a factor. Each of `kSharers` blocks loads some of the lines, for all of them.
template <int kOuter, bool kAlongDepth, int kSharers>
NUMWEFT_DEVICE void load_factor(SharedAddress to, const TensorMap& map, const StridedMatrices& from,
                                const Tile& tile, int outer, int k, int rank, Barrier full) {
  const int line = rank * ((kAlongDepth ? kOuter : kDepth) / kSharers);
#pragma unroll
  for (int block = 0; block < (kAlongDepth ? 1 : kOuter / 64); ++block) {
    const SharedAddress box = to + block * kBlockBytes + line * 128;
    const hopper::Corner at = kAlongDepth ? corner(from, tile, k, outer + line)
                                          : corner(from, tile, outer + 64 * block, k + line);
    if constexpr (kSharers == 1) {
      hopper::load_box(box, map, at, full);
    } else {
      hopper::multicast_box(box, map, at, full, (1 << kSharers) - 1);
    }
  }
}

NUMWEFT_DEVICE void produce(Ring ring, const GemmProblem& problem, const TensorMap& a,
                            const TensorMap& b, int rank) {
  const u32 first = blockIdx.x / kCluster;
  for (u32 index = first; index < problem.tiles; index += gridDim.x / kCluster) {
    const Tile tile(problem, index, rank);
    if (index == first) wait_for_earlier_kernels();
    for (int k = tile.depth_begin; k < tile.depth_end; k += kDepth, ring.advance()) {
      ring.empty().wait(ring.phase ^ 1);
      ring.full().arrive_expecting(kStageBytes);
      load_factor<kRows, kAAlongDepth, 1>(ring.a(), a, problem.a, tile, tile.row, k, 0,
                                          ring.full());
      load_factor<kColumns, kBAlongDepth, kCluster>(ring.b(), b, problem.b, tile, tile.column, k,
                                                    rank, ring.full());
    }
  }
}

using Sums = float[kRowBlocks][kColumns / 2];

NUMWEFT_DEVICE void start_step(Sums& sums, const Ring& ring, int first_block, bool accumulate) {
  using Product =
      hopper::Wgmma<kInputIsBfloat16 ? hopper::Input::kBfloat16 : hopper::Input::kFloat16,
                    kColumns>;
  constexpr auto kAMajor = kAAlongDepth ? hopper::Major::kDepth : hopper::Major::kOuter;
  constexpr auto kBMajor = kBAlongDepth ? hopper::Major::kDepth : hopper::Major::kOuter;
  const auto a = hopper::Descriptor::at(ring.a() + first_block * kBlockBytes, kBlockBytes);
  const auto b = hopper::Descriptor::at(ring.b(), kBlockBytes);
  hopper::wgmma_fence();
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      Product::multiply<kAMajor, kBMajor>(sums[block],
                                          a + (block * kBlockBytes + k * (kAAlongDepth ? 2 : 128)),
                                          b + k * (kBAlongDepth ? 2 : 128), accumulate || k > 0);
    }
  }
  hopper::wgmma_commit();
}

/// Tells every producer that writes to a stage that this warp has finished with it.
NUMWEFT_DEVICE void release(Barrier empty) {
  const u32 lane = threadIdx.x % 32;
  if (lane < kCluster) kCluster == 1 ? empty.arrive() : empty.arrive_in(lane);
}

/// Each warp stores its own rows, through two boxes in turn, and waits for no other warp.
NUMWEFT_DEVICE void store_tile(Sums& sums, char* boxes, u32& turn, const GemmProblem& problem,
                               const TensorMap& c, const Tile& tile, int first_row) {
  const bool leads = threadIdx.x % 32 == 0;
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
#pragma unroll
    for (int j = 0; j < kColumns; j += kBoxColumns) {
      const int row = tile.row + first_row + 64 * block;
      const int column = tile.column + j;
      if (row >= problem.m || column >= problem.n) continue;
      char* const box = boxes + (turn ^= kBoxBytes);
      finish_box(sums[block] + j / 2, problem, tile, row, column);
      if (kStoreBytes == 16 && leads) hopper::wait_for_stores<1>();
      __syncwarp();
      fill_box(box, sums[block] + j / 2);
      if (kStoreBytes == 16) hopper::fence_async();
      __syncwarp();
      if constexpr (kStoreBytes < 16) {
        drain_box(box, problem, tile, row, column);
      } else if (leads) {
        hopper::store_box(c, corner(problem.c, tile, column, row), hopper::shared_address(box));
      }
    }
  }
}

NUMWEFT_DEVICE void consume(Ring ring, char* boxes, const GemmProblem& problem, const TensorMap& c,
                            int rank, int warp) {
  const int group = warp / 4;
  const int first_block = kPingPong ? 0 : group * kRowBlocks;
  const u32 first = blockIdx.x / kCluster;
  const u32 stride = gridDim.x / kCluster;
  wait_for_earlier_kernels();
  u32 turn = 0;
  Sums sums;
  for (u32 index = first, owner = 0; index < problem.tiles; index += stride, owner ^= 1) {
    const Tile tile(problem, index, rank);
    if (kPingPong && owner != group) {
      ring.skip(tile.steps());
      continue;
    }
    // A barrier has only two phases, so a warpgroup must not look at it a whole tile early.
    if (kPingPong && index != first) hopper::named_sync(1 + group, 256);
    Barrier previous{};
    for (int step = 0, steps = tile.steps(); step < steps; ++step, ring.advance()) {
      ring.full().wait(ring.phase);
      start_step(sums, ring, first_block, step > 0);
      hopper::wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = ring.empty();
    }
    if (kPingPong && index + stride < problem.tiles) hopper::named_signal(2 - group, 256);
    hopper::wgmma_wait<0>();
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) hopper::acquire(sums[block]);
    release(previous);
    store_tile(sums, boxes, turn, problem, c, tile, first_block * 64 + warp % 4 * 16);
  }
  if (kStoreBytes == 16 && threadIdx.x % 32 == 0) hopper::wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    matmul_wgmma(const __grid_constant__ GemmProblem problem, const __grid_constant__ TensorMap a,
                 const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap c) {
  extern __shared__ char memory[];
  char* const aligned = memory + (-hopper::shared_address(memory) & 1023);
  const Ring ring{hopper::shared_address(aligned)};
  // The shuffle shows the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int rank = kCluster == 1 ? 0 : hopper::cluster_rank();
  if (threadIdx.x < kStages) {
    const Ring slot{ring.base, threadIdx.x};
    slot.full().initialize(1);
    slot.empty().initialize(4 * kGroupsPerTile * kCluster);
    hopper::publish_barriers();
  } else if (threadIdx.x == 32) {
    hopper::prefetch(a);
    hopper::prefetch(b);
    if (kStoreBytes == 16) hopper::prefetch(c);
  }
  kCluster == 1 ? __syncthreads() : hopper::cluster_sync();
  let_next_kernel_start();

  if (warp >= kConsumerWarps) {
    hopper::shrink_registers<40>();
    if (threadIdx.x == 32 * kConsumerWarps) produce(ring, problem, a, b, rank);
    __syncwarp();
  } else {
    hopper::grow_registers<232>();
    consume(ring, aligned + Ring::kBoxesOffset + 2 * warp * kBoxBytes, problem, c, rank, warp);
  }
  // A block's barriers must outlive the last arrival from its neighbour.
  if (kCluster > 1) hopper::cluster_sync();
}
