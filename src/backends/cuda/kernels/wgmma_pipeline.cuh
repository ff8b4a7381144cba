#pragma once

// The ring of pipeline stages and the main loops that Hopper's products and convolutions share.
// gemm_tile.cuh explains the constants that they take.

#include "gemm_problem.cuh"
#include "numweft/cuda/hopper.cuh"
#include "operand_parts.cuh"
#include "warp_boxes.cuh"

namespace hopper = numweft::hopper;
using hopper::Barrier;
using hopper::SharedAddress;
using hopper::TensorMap;
using numweft::cuda::kConsumerWarps;

constexpr int kGroupsPerTile = kPingPong ? 1 : 2;
constexpr int kGroupsAcross = numweft::cuda::groups_across(kRows);
/// How many blocks of 64 rows each warpgroup multiplies, and how many columns.
constexpr int kRowBlocks = kRows * kGroupsAcross / kGroupsPerTile / 64;
constexpr int kOwnColumns = kColumns / kGroupsAcross;
/// The bytes that 64 rows or columns of an operand take in a stage, whether K-major or not.
constexpr u32 kBlockBytes = 64 * 128;
constexpr u32 kABytes = kRows * (kIsSparse ? 64 : 128);
constexpr u32 kStageBytes = kABytes + kColumns * 128;

static_assert((kRowBlocks + kPromotes) * kOwnColumns <= (kPromotes ? 384 : 288),
              "the sums must fit in a thread's registers");

/// A place in the ring. Shared memory holds the steps, two boxes for each warp, then the barriers.
struct Ring {
  SharedAddress base;
  u32 stage = 0;
  u32 phase = 0;
  /// From the start of a stage to the columns of b that are meant.
  u32 b_offset = kABytes;

  static constexpr u32 kBoxesOffset = kStages * kStageBytes;
  static constexpr u32 kBarriersOffset = kBoxesOffset + 2 * kConsumerWarps * kBoxBytes;

  NUMWEFT_DEVICE SharedAddress a() const { return base + stage * kStageBytes; }
  NUMWEFT_DEVICE SharedAddress b() const { return a() + b_offset; }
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

using BlockSums = Sum[kOwnColumns / 2];
using Sums = BlockSums[kRowBlocks];

/// Starts a quarter of a step, for 64 rows.
template <hopper::Input kInput = hopper::Input::NUMWEFT_INPUT>
NUMWEFT_DEVICE void start_slice(BlockSums& sums, const Ring& a, const Ring& b, int block, int slice,
                                bool accumulate) {
  constexpr auto kAMajor = kAIsKMajor ? hopper::Major::kDepth : hopper::Major::kOuter;
  constexpr auto kBMajor = kBIsKMajor ? hopper::Major::kDepth : hopper::Major::kOuter;
  hopper::Wgmma<kInput, kOwnColumns>::template multiply<kAMajor, kBMajor>(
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
    for (int i = 0; i < kOwnColumns / 2; ++i) totals[block][i] = sums[block][i];
  }
  if (steps > 0) release(previous);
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
  if constexpr (kParts > 1) {
    // A group of products ends where the lowest part that is left has been used for the last time.
    constexpr SplitForm kForm = form_of(Split::kExact);
#pragma unroll
    for (int i = 0; i + 1 < kForm.product_count; ++i) {
      const auto [of_a, of_b] = kForm.products[i];
      const auto [next_a, next_b] = kForm.products[i + 1];
      start(of_a, of_b, i == 0);
      if (min(next_a, next_b) > min(of_a, of_b)) hopper::wgmma_commit();
    }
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
    for (int i = 0; i < kOwnColumns / 2; ++i) sums[block][i] += of_run[i];
  }
}

/// The main loop with promotion. Tensor cores truncate as they add, so they accumulate only one
/// run, and ordinary additions add its partial sums to the totals.
NUMWEFT_DEVICE void multiply_and_promote(Sums& sums, Ring& ring, int steps, int first_block) {
  // Tensor cores idle while partial sums are promoted to float32. For a bfloat16 result, promote
  // only every second step: the extra truncation is about as large as the result's own rounding. A
  // narrow tile waits for its loads anyway.
  constexpr int kStepsOfARun = kParts == 1 && kOutputIsBfloat16 && kOwnColumns >= 64 ? 2 : 1;
#pragma unroll
  for (int i = 0; i < kRowBlocks * kOwnColumns / 2; ++i)
    sums[i / (kOwnColumns / 2)][i % (kOwnColumns / 2)] = 0;
  BlockSums of_run;
#pragma unroll 1
  for (; steps >= kStepsOfARun; steps -= kStepsOfARun)
    add_run<kStepsOfARun * kParts>(sums, of_run, ring, first_block);
  // At most one step is left. Written as a branch and not as a loop, this makes the sums spill.
#pragma unroll 1
  for (; steps > 0; --steps) add_run<kParts>(sums, of_run, ring, first_block);
}

/// The main loop for scaled parts. The products of high parts are promoted after each half of a
/// step, while the tensor cores work on a product with a low part. Over a whole step, their
/// truncation would bias a sum of positive terms by more than fused multiply-adds err. The others
/// are so small that their truncation does not matter, so they are accumulated over all of k. There
/// is at least one step: given a way round the loop, the assembler of CUDA 12.0 serialises wgmma.
template <hopper::Input kInput>
NUMWEFT_DEVICE void multiply_scaled_parts(BlockSums& sums, Ring& ring, int steps, int block,
                                          float unscale) {
  constexpr SplitForm kForm = form_of(Split::kScaled);
  constexpr int kLast = kForm.product_count - 1;
  static_assert(kLast == 2, "each half of a step hides one product with a low part");
  BlockSums of_step;
  BlockSums of_low_parts = {};
#pragma unroll
  for (Sum& sum : sums) sum = 0;
  Barrier previous[kForm.parts] = {};
#pragma unroll 1
  for (int step = 0; step == 0 || step < steps; ++step) {
    Ring parts[kForm.parts];
#pragma unroll
    for (Ring& part : parts) {
      ring.full().wait(ring.phase);
      part = ring;
      ring.advance();
    }
    const auto start = [&](BlockSums& into, numweft::cuda::PartProduct product, int first,
                           int count, bool adds) {
#pragma unroll
      for (int i = 0; i < count; ++i)
        start_slice<kInput>(into, parts[product.of_a], parts[product.of_b], block, first + i,
                            adds || i > 0);
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      hopper::wgmma_fence();
      start(of_step, kForm.products[kLast], 2 * half, 2, false);
      hopper::wgmma_commit();
      start(of_low_parts, kForm.products[half], 0, 4, true);
      hopper::wgmma_commit();
      if (half == 0) {
        hopper::wgmma_wait<2>();
#pragma unroll
        for (int i = 0; i < kForm.parts; ++i) {
          if (step > 0) release(previous[i]);
          previous[i] = parts[i].empty();
        }
      }
      hopper::wgmma_wait<1>();
      hopper::acquire(of_step);
#pragma unroll
      for (int i = 0; i < kOwnColumns / 2; ++i) sums[i] += of_step[i];
    }
  }
  hopper::wgmma_wait<0>();
  hopper::acquire(of_low_parts);
#pragma unroll
  for (const Barrier empty : previous) {
    if (steps > 0) release(empty);
  }
#pragma unroll
  for (int i = 0; i < kOwnColumns / 2; ++i)
    sums[i] = fmaf(of_low_parts[i], 1.0F / (1 << kForm.low_shift), sums[i]) * unscale;
}

/// The main loop of a kernel that promotes, for whichever parts its operands have.
NUMWEFT_DEVICE void multiply_parts(auto& sums, Ring& ring, int steps, int first_block,
                                   const ExponentRanges& ranges, bool is_scaled) {
  if constexpr (kSplit == Split::kScaled) {
    static_assert(kSplit != Split::kScaled || kRowBlocks == 1);
    if (is_scaled && steps > 0)
      return multiply_scaled_parts<hopper::Input::kFloat16>(sums[0], ring, steps, first_block,
                                                            ranges.verdict->unscale);
  }
  multiply_and_promote(sums, ring, steps, first_block);
}
