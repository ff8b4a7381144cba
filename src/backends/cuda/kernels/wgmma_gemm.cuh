#pragma once

// The matrix product on Hopper: a persistent, warp-specialised kernel. A block stays on its
// multiprocessor and takes one tile after another. One producer thread keeps a ring of pipeline
// stages full by TMA, and two consumer warpgroups multiply: half of each tile apiece, or in
// ping-pong whole tiles in turn. A float32 operand comes as three parts in bfloat16, so that a step
// of k has three stages. A 2:4 operand has half of its elements.

#include "exponent_ranges.cuh"
#include "numweft/cuda/hopper.cuh"
#include "result_boxes.cuh"
#include "sparse_instructions.cuh"
#include "stream_k.cuh"

namespace hopper = numweft::hopper;
using hopper::Barrier;
using hopper::SharedAddress;
using hopper::TensorMap;
using numweft::cuda::kConsumerWarps;

constexpr int kGroupsPerTile = kPingPong ? 1 : 2;
/// How many blocks of 64 rows each warpgroup multiplies.
constexpr int kRowBlocks = kRows / kGroupsPerTile / 64;
/// The bytes that 64 rows or columns of an operand take in a stage, whether K-major or not.
constexpr u32 kBlockBytes = 64 * 128;
constexpr u32 kABytes = kRows * (kIsSparse ? 64 : 128);
constexpr u32 kStageBytes = kABytes + kColumns * 128;

constexpr bool kStoresByTma = kStoreBytes == 16 && !kIsGrouped;

static_assert((kRowBlocks + kPromotes) * kColumns <= (kPromotes ? 384 : 256),
              "the sums must fit in a thread's registers");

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

/// The TMA coordinates of a box. A broadcast batch has one matrix in its tensor map.
NUMWEFT_DEVICE hopper::Corner corner(const StridedMatrices& matrices, const Tile& tile, int x,
                                     int y, int parts = 1, int part = 0) {
  return {x, y, (matrices.inner_batch != 0 ? tile.inner_batch * parts : 0) + part,
          matrices.outer_batch != 0 ? tile.outer_batch : 0};
}

/// Loads one step of an operand. Each of `kSharers` blocks loads some of the lines, and multicasts
/// them to all.
template <int kOuter, bool kIsKMajor, int kSharers>
NUMWEFT_DEVICE void load_operand(SharedAddress to, const TensorMap& map,
                                 const StridedMatrices& from, const Tile& tile, int outer, int k,
                                 int part, int rank, Barrier full) {
  const int line = rank * ((kIsKMajor ? kOuter : kDepth) / kSharers);
#pragma unroll
  for (int block = 0; block < (kIsKMajor ? 1 : kOuter / 64); ++block) {
    const SharedAddress box = to + block * kBlockBytes + line * 128;
    const hopper::Corner at = kIsKMajor
                                  ? corner(from, tile, k, outer + line, kParts, part)
                                  : corner(from, tile, outer + 64 * block, k + line, kParts, part);
    if constexpr (kSharers == 1) {
      hopper::load_box(box, map, at, full);
    } else {
      hopper::multicast_box(box, map, at, full, (1 << kSharers) - 1);
    }
  }
}

/// Implicit GEMM: a step of a convolution is 64 channels of one tap. The filters have a matrix for
/// each tap, and the strides of the images count matrices.
NUMWEFT_DEVICE void load_tap(const Ring& ring, const GemmProblem& problem, const TensorMap& filters,
                             const TensorMap& images, const Tile& tile, u32 k, int part) {
  const auto& [down, across] = problem.patches;
  const u32 channels = u32(problem.k) / (down.taps * across.taps);
  const u32 tap = k / channels;
  const int channel = k % channels;
  hopper::load_box(ring.a(), filters,
                   {channel, tile.row, int(tap) * kParts + part, tile.inner_batch}, ring.full());
  hopper::load_pixels(
      ring.b(), images,
      {channel, int(u32(tile.column) % across.outputs) * across.stride - across.padding,
       int(u32(tile.column) / across.outputs) * down.stride - down.padding,
       int(tile.offset_in(problem.b)) + part},
      tap % across.taps * across.dilation, tap / across.taps * down.dilation, ring.full());
}

NUMWEFT_DEVICE void produce(Ring ring, const GemmProblem& problem, const TensorMap& a,
                            const TensorMap& b, int rank) {
  const u32 first = WorkUnit::first();
  if (kIsGrouped) wait_for_earlier_kernels();
  for (u32 index = first, end = WorkUnit::end(problem); index < end;
       index += WorkUnit::clusters()) {
    const Tile tile = WorkUnit(problem, index).tile(rank);
    if (index == first) wait_for_earlier_kernels();
    for (int k = tile.depth_begin; k < tile.depth_end; k += kDepth) {
#pragma unroll 1
      for (int part = 0; part < kParts; ++part, ring.advance()) {
        ring.empty().wait(ring.phase ^ 1);
        ring.full().arrive_expecting(problem.a_step_bytes + kColumns * 128);
        if constexpr (kHasPatches) {
          load_tap(ring, problem, a, b, tile, k, part);
          continue;
        }
        load_operand<kRows, kAIsKMajor, 1>(ring.a(), a, problem.a, tile, tile.row,
                                           kIsSparse ? k / 2 : k, part, 0, ring.full());
        load_operand<kColumns, kBIsKMajor, kCluster>(ring.b(), b, problem.b, tile, tile.column, k,
                                                     part, rank, ring.full());
      }
    }
  }
}

using BlockSums = Sum[kColumns / 2];
using Sums = BlockSums[kRowBlocks];

/// Starts a quarter of a step, for 64 rows.
NUMWEFT_DEVICE void start_slice(BlockSums& sums, const Ring& a, const Ring& b, int block, int slice,
                                bool accumulate) {
  constexpr auto kAMajor = kAIsKMajor ? hopper::Major::kDepth : hopper::Major::kOuter;
  constexpr auto kBMajor = kBIsKMajor ? hopper::Major::kDepth : hopper::Major::kOuter;
  hopper::Wgmma<hopper::Input::NUMWEFT_INPUT, kColumns>::multiply<kAMajor, kBMajor>(
      sums,
      hopper::Descriptor::at(a.a(), kBlockBytes) + block * kBlockBytes +
          slice * (kAIsKMajor ? 32 : 16 * 128),
      hopper::Descriptor::at(b.b(), kBlockBytes) + slice * (kBIsKMajor ? 32 : 16 * 128),
      accumulate);
}

/// Tells every producer that writes to a stage that this warp has finished with it.
NUMWEFT_DEVICE void release(Barrier empty) {
  const u32 lane = threadIdx.x % 32;
  if (lane < kCluster) kCluster == 1 ? empty.arrive() : empty.arrive_in(lane);
}

/// The main loop when the tensor cores accumulate over all of k. `pass_on` is called once the last
/// wgmma has been issued, to let the other warpgroup of a ping-pong start.
NUMWEFT_DEVICE void multiply_directly(Sums& totals, Ring& ring, int steps, int first_block,
                                      auto pass_on) {
  // The accumulators are apart from `totals`. If the epilogue wrote to them, or the loop were
  // unrolled, the compiler might move them while a wgmma is in flight.
#if __CUDACC_VER_MAJOR__ == 12
  // The first product overwrites them. Yet without a value, NVRTC 12.4 to 12.8 make each product
  // wait for the one before.
  Sums sums = {};
#else
  Sums sums;
#endif
  Barrier previous{};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    ring.full().wait(ring.phase);
    hopper::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block)
        start_slice(sums[block], ring, ring, first_block + block, slice, step > 0 || slice > 0);
    }
    hopper::wgmma_commit();
    hopper::wgmma_wait<1>();
    if (step > 0) release(previous);
    previous = ring.empty();
  }
  pass_on();
  hopper::wgmma_wait<0>();
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
    hopper::acquire(sums[block]);
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) totals[block][i] = sums[block][i];
  }
  if (!kIsGrouped || steps > 0) release(previous);
}

/// The main loop for a 2:4 operand. A sparse wgmma reads its metadata from a register as it runs,
/// so each step waits for its own to end. The other warpgroup fills the gap.
template <class Number>
NUMWEFT_DEVICE void multiply_sparse(Number (&sums)[kRowBlocks][kColumns / 2], Ring& ring,
                                    const GemmProblem& problem, const Tile& tile, int first_row) {
  SparseMetadata metadata[kRowBlocks];
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
    metadata[block] = {problem, tile, tile.row + first_row + 64 * block};
#pragma unroll
    for (Number& sum : sums[block]) sum = 0;
  }
#pragma unroll 1
  for (int left = tile.steps() - 1; left >= 0; --left, ring.advance()) {
    u32 words[kRowBlocks];
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) words[block] = metadata[block].take(left);
    const auto b = hopper::Descriptor::at(ring.b(), kBlockBytes);
    ring.full().wait(ring.phase);
    hopper::acquire(words);
    hopper::wgmma_fence();
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      const SharedAddress a = ring.a() + (first_row / 64 + block) * kBlockBytes / 2;
      start_sparse_product<0>(sums[block], a, b, words[block]);
      start_sparse_product<1>(sums[block], a, b + (kBIsKMajor ? 64 : 32 * 128), words[block]);
    }
    hopper::wgmma_commit();
    hopper::wgmma_wait<0>();
    release(ring.empty());
  }
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) hopper::acquire(sums[block]);
}

/// Multiplies a run for 64 rows. A run is the stages that the tensor cores accumulate between two
/// promotions: the three parts of a step, or one or two whole steps. The last block of rows
/// releases each stage as soon as it can.
template <int kLength>
NUMWEFT_DEVICE void multiply_run(BlockSums& sums, const Ring (&run)[kLength], int block, bool leads,
                                 bool is_last) {
  const auto start = [&](int of_a, int of_b, bool is_first = false) {
#pragma unroll
    for (int slice = 0; slice < 4; ++slice)
      start_slice(sums, run[of_a], run[of_b], block, slice, !is_first || slice > 0);
  };
  constexpr int kEnd = kLength - 1;
  hopper::wgmma_fence();
  if constexpr (kParts == 3) {
    // Small products go first, as adding them to a large sum would truncate them. The three
    // products of parts that are left out lie below the last bit of the sum.
    constexpr int kLow = 0;
    constexpr int kMiddle = kEnd / 2;
    constexpr int kHigh = kEnd;
    start(kLow, kHigh, true);
    start(kHigh, kLow);
    hopper::wgmma_commit();
    start(kMiddle, kMiddle);
    start(kMiddle, kHigh);
    start(kHigh, kMiddle);
    hopper::wgmma_commit();
  } else if constexpr (kLength == 2) {
    start(0, 0, true);
    hopper::wgmma_commit();
    if (leads) {
      run[1].full().wait(run[1].phase);
      hopper::wgmma_fence();
    }
  }
  start(kEnd, kEnd, kLength == 1);
  hopper::wgmma_commit();
  if constexpr (kLength > 2) {
    hopper::wgmma_wait<2>();
    if (is_last) release(run[kEnd - 2].empty());
  }
  if constexpr (kLength > 1) {
    hopper::wgmma_wait<1>();
    if (is_last) release(run[kEnd - 1].empty());
  }
  hopper::wgmma_wait<0>();
  hopper::acquire(sums);
  if (is_last) release(run[kEnd].empty());
}

template <int kLength>
NUMWEFT_DEVICE void add_run(Sums& sums, BlockSums& of_run, Ring& ring, int first_block) {
  Ring run[kLength];
#pragma unroll
  for (int i = 0; i < kLength; ++i, ring.advance()) {
    // A second step may arrive while the first is multiplied.
    if (i < kParts) ring.full().wait(ring.phase);
    run[i] = ring;
  }
#pragma unroll
  for (int block = 0; block < kRowBlocks; ++block) {
    multiply_run(of_run, run, first_block + block, block == 0, block == kRowBlocks - 1);
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) sums[block][i] += of_run[i];
  }
}

/// The main loop with promotion. Tensor cores truncate as they add, so they accumulate only one
/// run, and ordinary additions add its partial sums to the totals.
NUMWEFT_DEVICE void multiply_and_promote(Sums& sums, Ring& ring, int steps, int first_block) {
  // Tensor cores idle while partial sums are promoted to float32. For a bfloat16 result, promote
  // only every second step: the extra truncation is smaller than the result's own rounding.
  constexpr int kStepsOfARun = kParts == 1 && kOutputIsBfloat16 ? 2 : 1;
#pragma unroll
  for (int i = 0; i < kRowBlocks * kColumns / 2; ++i)
    sums[i / (kColumns / 2)][i % (kColumns / 2)] = 0;
  BlockSums of_run;
#pragma unroll 1
  for (; steps >= kStepsOfARun; steps -= kStepsOfARun)
    add_run<kStepsOfARun * kParts>(sums, of_run, ring, first_block);
  // At most one step is left. Written as a branch and not as a loop, this makes the sums spill.
#pragma unroll 1
  for (; steps > 0; --steps) add_run<kParts>(sums, of_run, ring, first_block);
}

/// Each warp stores its own rows, through two boxes in turn, and waits for no other warp.
NUMWEFT_DEVICE void store_tile(Sums& sums, char* boxes, u32& turn, const GemmProblem& problem,
                               const TensorMap& c, const Tile& tile, int first_row) {
  constexpr int kBoxesAcross = kColumns / kBoxColumns;
  constexpr int kBoxes = kRowBlocks * kBoxesAcross;
  constexpr int kPerBox = kBoxColumns / 2;
  const bool leads = threadIdx.x % 32 == 0;
#pragma unroll
  for (int index = 0; index < kBoxes; ++index) {
    const int row = tile.row + first_row + index / kBoxesAcross * 64;
    const int column = tile.column + index % kBoxesAcross * kBoxColumns;
    if (row >= tile.row_end || column >= problem.n) continue;
    Sum* const own = sums[index / kBoxesAcross] + index % kBoxesAcross * kPerBox;
    finish_box(own, problem, tile, row, column);
    if constexpr (kStoresByTma) {
      char* const box = boxes + (turn ^= kBoxBytes);
      if (leads) hopper::wait_for_stores<1>();
      __syncwarp();
      fill_box(box, own);
      hopper::fence_async();
      __syncwarp();
      if (leads)
        hopper::store_box(c, corner(problem.c, tile, column, row), hopper::shared_address(box));
    }
  }
#pragma unroll
  for (int block = 0; block < (kStoresByTma ? 0 : kRowBlocks); ++block)
    store_long_rows(boxes, sums[block], problem, tile, tile.row + first_row + 64 * block);
}

NUMWEFT_DEVICE void consume(Ring ring, char* boxes, const GemmProblem& problem, const TensorMap& c,
                            int rank, int warp) {
  const int group = warp / 4;
  const int first_block = kPingPong ? 0 : group * kRowBlocks;
  const int first_row = first_block * 64 + warp % 4 * 16;
  const u32 first = WorkUnit::first();
  const u32 stride = WorkUnit::clusters();
  const u32 end = WorkUnit::end(problem);
  wait_for_earlier_kernels();
  u32 box = 0;
  for (u32 index = first, owner = 0; index < end; index += stride, owner ^= 1) {
    const WorkUnit work(problem, index);
    const Tile tile = work.tile(rank);
    if (kPingPong && owner != group) {
      ring.skip(tile.steps() * kParts);
      continue;
    }
    // A barrier has only two phases, so a warpgroup must not look at it a whole tile early.
    if (kPingPong && index != first) hopper::named_sync(1 + group, 256);
    const auto pass_on = [&] {
      if (kPingPong && index + stride < problem.tiles) hopper::named_signal(2 - group, 256);
    };
    prefetch_operands(problem, tile);
    Sums sums;
    if constexpr (kIsSparse) {
      multiply_sparse(sums, ring, problem, tile, first_row);
    } else if constexpr (kPromotes) {
      multiply_and_promote(sums, ring, tile.steps(), first_block);
      pass_on();
    } else {
      multiply_directly(sums, ring, tile.steps(), first_block, pass_on);
    }
    const bool has_totals =
        !kUsesStreamK || (tile.row + first_row < tile.row_end &&
                          work.combine<kRowBlocks * kColumns / 2>(sums[0], rank, warp));
    if (has_totals) store_tile(sums, boxes, box, problem, c, tile, first_row);
  }
  if (kStoresByTma && threadIdx.x % 32 == 0) hopper::wait_for_stores<0>();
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
    if (kStoresByTma) hopper::prefetch(c);
  }
  kCluster == 1 ? __syncthreads() : hopper::cluster_sync();
  let_next_kernel_start();

  if (warp >= kConsumerWarps) {
    hopper::shrink_registers<40>();
    if (threadIdx.x == 32 * kConsumerWarps) produce(ring, problem, a, b, rank);
    if ((kParts == 3 || kIsGrouped) && blockIdx.x == 0 && warp == kConsumerWarps + 1) {
      wait_for_earlier_kernels();
      if (kParts == 3) judge_exponents(problem.ranges, problem.k);
      if (kIsGrouped && threadIdx.x % 32 == 0) check_groups(problem);
    }
    __syncwarp();
  } else {
    hopper::grow_registers<232>();
    consume(ring, aligned + Ring::kBoxesOffset + 2 * warp * kBoxBytes, problem, c, rank, warp);
  }
  // A block's barriers must outlive the last arrival from its neighbour.
  if (kCluster > 1) hopper::cluster_sync();
}
