#pragma once

// Flash attention on Hopper: a persistent, warp-specialised kernel. One producer warp keeps a ring
// of pipeline stages full by TMA, and each consumer warpgroup has 64 rows.

#include "attention_passes.cuh"
#include "numweft/cuda/hopper.cuh"

namespace hopper = numweft::hopper;
using hopper::Barrier;
using hopper::Descriptor;
using hopper::TensorMap;

constexpr int kConsumerWarps = 4 * kWarpgroups;
/// Threads read the statistics themselves. racecheck does not see that a warp's first lane speaks
/// for the others, so each of them then releases a stage.
constexpr int kReleasingLanes = kKeysAreResident ? 32 : 1;
/// Ping-pong: the warpgroups issue their products in turn, so that one's overlap the other's
/// softmax.
constexpr bool kTakesTurns = kIsForward && kWarpgroups == 2;
template <int kColumns>
using Wgmma =
    hopper::Wgmma<kIsBfloat16 ? hopper::Input::kBfloat16 : hopper::Input::kFloat16, kColumns>;

/// A place in the ring of stages. The resident rows have the barriers of one more stage.
struct Ring {
  char* memory;
  u32 stage = 0;
  u32 phase = 0;
  u32 resident_phase = 0;

  NUMWEFT_DEVICE hopper::SharedAddress at(u32 offset) const {
    return hopper::shared_address(memory) + offset;
  }
  NUMWEFT_DEVICE Barrier full(u32 of) const { return {at(statistics_offset(kStages) + 16 * of)}; }
  NUMWEFT_DEVICE Barrier empty(u32 of) const { return {full(of).address + 8}; }
  NUMWEFT_DEVICE void advance() {
    if (++stage == kStages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

struct Maps {
  TensorMap resident[2];
  TensorMap streamed[2];
};

NUMWEFT_DEVICE void for_each_tile(const AttentionProblem& problem, auto visit) {
  for (u32 turn = 0;; ++turn) {
    const u32 index =
        (turn / problem.run * gridDim.x + blockIdx.x) * problem.run + turn % problem.run;
    if (index >= problem.tiles) return;
    visit(Tile(problem, index));
  }
}

/// The producer's loop. A whole warp calls it.
NUMWEFT_DEVICE void produce(Ring ring, const AttentionProblem& problem, const Maps& maps) {
  const bool leads = threadIdx.x % 32 == 0;
  for_each_tile(problem, [&](const Tile& tile) {
    const auto load_rows = [&](u32 offset, int rows, int which, const TensorMap& map,
                               const StridedMatrices& from, Step place, Barrier full) {
#pragma unroll
      for (int block = 0; block < width_of(which) / 64; ++block) {
        hopper::load_box(ring.at(offset + block * rows * 128), map,
                         {64 * block, place.row, from.inner_batch != 0 ? place.head : 0,
                          from.outer_batch != 0 ? tile.item : 0},
                         full);
      }
    };
    ring.empty(kStages).wait(ring.resident_phase ^= 1);
    if (leads) {
      ring.full(kStages).arrive_expecting(kResidentBytes);
#pragma unroll
      for (int which = 0; which < kResidentArrays; ++which) {
        load_rows(resident_offset(which), kRows, which, maps.resident[which],
                  problem.resident[which], {tile.head, tile.row}, ring.full(kStages));
      }
    }
    for (int number = 0; number < tile.stages(); ++number, ring.advance()) {
      const int steps[2] = {tile.step_in(number, 0), tile.step_in(number, 1)};
      const Barrier full = ring.full(ring.stage);
      ring.empty(ring.stage).wait(ring.phase ^ 1);
      if (leads) {
        full.arrive_expecting(2 * kStep *
                              ((steps[0] >= 0) * kWidth + (steps[1] >= 0) * kValueWidth));
#pragma unroll
        for (int which = 0; which < 2; ++which) {
          if (steps[which] < 0) continue;
          load_rows(streamed_offset(ring.stage, which), kStep, which, maps.streamed[which],
                    problem.streamed[which], tile.step(problem, steps[which]), full);
        }
      }
      if constexpr (kKeysAreResident) {
        copy_statistics(ring.memory + statistics_offset(ring.stage), problem, tile,
                        tile.step(problem, number), 32);
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full.address)
                     : "memory");
      }
      __syncwarp();
    }
  });
  if (kKeysAreResident) asm volatile("cp.async.wait_all;" ::: "memory");
}

struct Engine {
  Ring ring;
  int group;

  NUMWEFT_DEVICE void take_resident(const Tile&) {
    ring.full(kStages).wait(ring.resident_phase);
    ring.resident_phase ^= 1;
  }
  NUMWEFT_DEVICE void take_stage(const Tile&, int) const { ring.full(ring.stage).wait(ring.phase); }
  NUMWEFT_DEVICE void release_resident() const { release(kStages); }
  NUMWEFT_DEVICE void release_stage() {
    release(ring.stage);
    ring.advance();
  }
  NUMWEFT_DEVICE void release(u32 stage) const {
    __syncwarp();
    if (threadIdx.x % 32 < kReleasingLanes) ring.empty(stage).arrive();
  }
  NUMWEFT_DEVICE const float* statistics() const {
    return reinterpret_cast<const float*>(ring.memory + statistics_offset(ring.stage));
  }

  NUMWEFT_DEVICE void wait_for_turn() const { hopper::named_sync(1 + group, 256); }
  NUMWEFT_DEVICE void pass_turn() const { hopper::named_signal(2 - group, 256); }
  NUMWEFT_DEVICE void in_turn(auto start) const {
    if (kTakesTurns) wait_for_turn();
    start();
    if (kTakesTurns) pass_turn();
  }

  template <int kWhich>
  NUMWEFT_DEVICE void start_products(Scores& products) const {
    const Descriptor resident = Descriptor::at(ring.at(resident_offset(kWhich) + group * 64 * 128));
    const Descriptor streamed = Descriptor::at(ring.at(streamed_offset(ring.stage, kWhich)));
    hopper::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < width_of(kWhich) / 16; ++slice) {
      Wgmma<kStep>::multiply(products, resident + (slice / 4 * kRows * 128 + slice % 4 * 32),
                             streamed + (slice / 4 * kStep * 128 + slice % 4 * 32), slice > 0);
    }
    hopper::wgmma_commit();
  }

  template <int kWhich>
  NUMWEFT_DEVICE void start_weighted_sums(float (&sums)[width_of(kWhich) / 2],
                                          Weights& weights) const {
    const Descriptor streamed =
        Descriptor::at(ring.at(streamed_offset(ring.stage, kWhich)), kStep * 128);
    hopper::acquire(sums);
#pragma unroll
    for (auto& slice : weights) hopper::acquire(slice);
    hopper::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kStep / 16; ++slice) {
      Wgmma<width_of(kWhich)>::template multiply<hopper::Major::kOuter>(
          sums, weights[slice], streamed + slice * 16 * 128, true);
    }
    hopper::wgmma_commit();
  }

  /// `kLater` products have been started since the one that makes these sums.
  template <int kLater, int kCount>
  NUMWEFT_DEVICE void finish(float (&sums)[kCount]) const {
    hopper::wgmma_wait<kLater>();
    hopper::acquire(sums);
  }
};

extern "C" __global__ void __launch_bounds__(128 * kWarpgroups + 128, 1)
    attention_wgmma(const __grid_constant__ AttentionProblem problem,
                    const __grid_constant__ Maps maps) {
  extern __shared__ char memory[];
  const Ring ring{memory + (-hopper::shared_address(memory) & 1023)};
  // The shuffle shows the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x <= kStages) {
    ring.full(threadIdx.x).initialize(kKeysAreResident && threadIdx.x < kStages ? 33 : 1);
    ring.empty(threadIdx.x).initialize(kConsumerWarps * kReleasingLanes);
    hopper::publish_barriers();
  } else if (threadIdx.x == 32) {
    for (int which = 0; which < kResidentArrays; ++which) hopper::prefetch(maps.resident[which]);
    for (const TensorMap& map : maps.streamed) hopper::prefetch(map);
  }
  __syncthreads();
  let_next_kernel_start();
  wait_for_earlier_kernels();

  if (warp >= kConsumerWarps) {
    if constexpr (kWarpgroups > 1) hopper::shrink_registers<kWarpgroups == 2 ? 24 : 32>();
    if (warp == kConsumerWarps) produce(ring, problem, maps);
  } else {
    if constexpr (kWarpgroups > 1) hopper::grow_registers<kWarpgroups == 2 ? 240 : 160>();
    Engine engine{ring, warp / 4};
    if (kTakesTurns && engine.group == 1) engine.pass_turn();
    for_each_tile(problem, [&](const Tile& tile) { run_pass(engine, problem, tile); });
    if (kTakesTurns && engine.group == 0) engine.wait_for_turn();
  }
}
