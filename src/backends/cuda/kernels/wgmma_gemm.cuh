#pragma once

// The matrix product on Hopper: a persistent, warp-specialised kernel. A block stays on its
// multiprocessor and takes one tile after another. Two producer threads keep a ring of pipeline
// stages full by TMA, and two consumer warpgroups multiply: half of each tile apiece, or in
// ping-pong whole tiles in turn. A float32 operand comes as parts, and a step
// of k has a stage for each. A 2:4 operand has half of its elements.

#include "gemm_producer.cuh"
#include "sparse_instructions.cuh"
#include "stream_k.cuh"
#include "wgmma_pipeline.cuh"
#include "wgmma_stores.cuh"

/// The main loop for a 2:4 operand. A sparse wgmma reads its metadata from a register as it runs,
/// so each step waits for its own to end. The other warpgroup fills the gap.
template <class Number>
NUMWEFT_DEVICE void multiply_sparse(Number (&sums)[kRowBlocks][kOwnColumns / 2], Ring& ring,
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

/// The main loop for 8-bit floats with a scale for each block. A step is one block deep, so its
/// scales are applied as its partial sums are promoted. They are loaded a step ahead.
NUMWEFT_DEVICE void multiply_scaled(Sums& sums, Ring& ring, const GemmProblem& problem,
                                    const Tile& tile, int first_row) {
  const StridedMatrices& of_a = problem.a_scales;
  const StridedMatrices& of_b = problem.b_scales;
  const int first_step = tile.depth_begin / kDepth;
  const float* a = reinterpret_cast<const float*>(of_a.data) + first_step * of_a.column;
  const float* b = reinterpret_cast<const float*>(of_b.data) + first_step * of_b.row +
                   tile.column / kDepth * of_b.column;
  // A thread has two rows, eight apart, in each block of rows.
  const int own_row = tile.row + first_row + threadIdx.x % 32 / 4;
  float next_a[2 * kRowBlocks];
  float next_b;
  const auto load_scales = [&] {
#pragma unroll
    for (int i = 0; i < 2 * kRowBlocks; ++i)
      next_a[i] = a[min(own_row + i / 2 * 64 + i % 2 * 8, problem.m - 1) * of_a.row];
    next_b = *b;
    a += of_a.column;
    b += of_b.row;
  };
#pragma unroll
  for (int i = 0; i < kRowBlocks * kOwnColumns / 2; ++i)
    sums[i / (kOwnColumns / 2)][i % (kOwnColumns / 2)] = 0;
  if (tile.steps() > 0) load_scales();
  BlockSums of_run;
#pragma unroll 1
  for (int left = tile.steps(); left > 0; --left, ring.advance()) {
    float scales[2 * kRowBlocks];
#pragma unroll
    for (int i = 0; i < 2 * kRowBlocks; ++i) scales[i] = next_a[i] * next_b;
    if (left > 1) load_scales();
    ring.full().wait(ring.phase);
    const Ring run[1]{ring};
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      multiply_run(of_run, run, first_row / 64 + block, block == 0, block == kRowBlocks - 1);
#pragma unroll
      for (int i = 0; i < kOwnColumns / 2; ++i)
        sums[block][i] = fmaf(of_run[i], scales[2 * block + i / 2 % 2], sums[block][i]);
    }
  }
}

NUMWEFT_DEVICE void consume(Ring ring, char* boxes, const GemmProblem& problem, const TensorMap& c,
                            int rank, int warp) {
  const int group = warp / 4;
  const int first_block = kPingPong || kGroupsAcross > 1 ? 0 : group * kRowBlocks;
  const int first_column = group % kGroupsAcross * kOwnColumns;
  ring.b_offset += first_column * 128;
  const int first_row = first_block * 64 + warp % 4 * 16;
  const u32 first = WorkUnit::first();
  const u32 stride = WorkUnit::clusters();
  const u32 end = WorkUnit::end(problem);
  wait_for_earlier_kernels();
  // The shuffle shows the compiler that the whole warp has the same value.
  const bool is_scaled =
      kSplit == Split::kScaled && __shfl_sync(~0U, has_scaled_parts(problem.ranges), 0);
  u32 box = 0;
  for (u32 index = first, owner = 0; index < end; index += stride, owner ^= 1) {
    const WorkUnit work(problem, index);
    Tile tile = work.tile(rank);
    if (kPingPong && owner != group) {
      ring.skip(tile.steps() * parts_in_use(is_scaled));
      continue;
    }
    // A barrier has only two phases, so a warpgroup must not look at it a whole tile early.
    if (kPingPong && index != first) hopper::named_sync(1 + group, 256);
    const auto pass_on = [&] {
      if (kPingPong && index + stride < end) hopper::named_signal(2 - group, 256);
    };
    prefetch_operands(problem, tile);
    tile.column += first_column;
    Sums sums;
    if constexpr (kIsSparse) {
      multiply_sparse(sums, ring, problem, tile, first_row);
    } else if constexpr (kScalesBlocks) {
      multiply_scaled(sums, ring, problem, tile, first_row);
      pass_on();
    } else if constexpr (kPromotes) {
      multiply_parts(sums, ring, tile.steps(), first_block, problem.ranges, is_scaled);
      pass_on();
    } else {
      multiply_directly(sums, ring, tile.steps(), first_block, pass_on);
    }
    const bool has_totals = !kUsesStreamK || (tile.row + first_row < tile.row_end &&
                                              work.combine<kRowBlocks * kOwnColumns / 2>(
                                                  sums[0], rank, warp % (4 * kGroupsPerTile)));
    if constexpr (kIsSwapped) {
      store_swapped_tile(sums, boxes, box, problem, c, tile, first_block, warp);
    } else if (has_totals) {
      store_tile(sums, boxes, box, problem, c, tile, first_row);
    }
  }
  if (kStoresByTma && threadIdx.x % 32 == 0) hopper::wait_for_stores<0>();
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    matmul_wgmma(const __grid_constant__ GemmProblem problem, const __grid_constant__ OperandMaps a,
                 const __grid_constant__ OperandMaps b, const __grid_constant__ TensorMap c) {
  extern __shared__ char memory[];
  char* const aligned = memory + (-hopper::shared_address(memory) & 1023);
  const Ring ring{hopper::shared_address(aligned)};
  // The shuffle shows the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int rank = kCluster == 1 ? 0 : hopper::cluster_rank();
  if (threadIdx.x < kStages) {
    const Ring slot{ring.base, threadIdx.x};
    slot.full().initialize(2);
    slot.empty().initialize(4 * kGroupsPerTile * kCluster);
    hopper::publish_barriers();
  } else if (threadIdx.x == 32) {
    hopper::prefetch(problem.m < kRows && kAIsKMajor ? a.edge : a.whole);
    hopper::prefetch(b.whole);
    if (kStoresByTma) hopper::prefetch(c);
  }
  // `publish_barriers` has made the only fence that is needed.
  if (kCluster > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  __syncthreads();
  if (kCluster > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  let_next_kernel_start();

  if (warp >= kConsumerWarps) {
    hopper::shrink_registers<40>();
    if (warp == kConsumerWarps && is_elected()) produce<true>(ring, problem, a, rank);
    if (warp == kConsumerWarps + 2 && is_elected()) produce<false>(ring, problem, b, rank);
    if ((kSplit == Split::kExact || kHasGroups) && blockIdx.x == 0 && warp == kConsumerWarps + 1) {
      wait_for_earlier_kernels();
      if (kSplit == Split::kExact) judge_exponents(problem.ranges);
      if (kHasGroups && threadIdx.x % 32 == 0) check_groups(problem);
    }
    __syncwarp();
  } else {
    hopper::grow_registers<232>();
    consume(ring, aligned + Ring::kBoxesOffset + 2 * warp * kBoxBytes, problem, c, rank, warp);
  }
}
