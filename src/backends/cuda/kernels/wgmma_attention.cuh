#pragma once

// Flash attention on Hopper: a persistent, warp-specialised kernel. One producer warp keeps a ring
// of pipeline stages full by TMA, and each consumer warpgroup has 64 rows.

#include "attention_passes.cuh"
#include "attention_shapes.cuh"

namespace hopper = numweft::hopper;
using hopper::Barrier;
using hopper::Descriptor;
using hopper::TensorMap;

constexpr int kConsumerWarps = 4 * kWarpgroups;
/// Threads read the statistics themselves. racecheck does not see that a warp's first lane speaks
/// for the others, so each of them then releases a stage.
constexpr int kReleasingLanes = kKeysAreResident ? 32 : 1;
constexpr u32 kBarrierBytes = 128;
template <int kColumns>
using Wgmma =
    hopper::Wgmma<kIsBfloat16 ? hopper::Input::kBfloat16 : hopper::Input::kFloat16, kColumns>;

/// A place in the ring of stages. Each buffer of resident rows has the barriers of one more stage.
struct Ring {
  char* memory;
  u32 stage = 0;
  u32 phase = 0;
  /// How many tiles have gone before.
  u32 tiles = 0;

  NUMWEFT_DEVICE hopper::SharedAddress at(u32 offset) const {
    return hopper::shared_address(memory) + offset;
  }
  NUMWEFT_DEVICE Barrier full(u32 of) const { return {at(statistics_offset(kStages) + 16 * of)}; }
  NUMWEFT_DEVICE Barrier empty(u32 of) const { return {full(of).address + 8}; }
  NUMWEFT_DEVICE u32 buffer() const { return tiles % kResidentBuffers; }
  NUMWEFT_DEVICE u32 buffer_phase() const { return tiles / kResidentBuffers % 2; }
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

/// Visits this block's tiles. Pairs of a long and a short tile are equal work, and keep the blocks
/// on few heads at a time, whose keys then stay in L2. The tiles of the last heads go longest
/// first, back and forth over the blocks, which evens out the last wave.
NUMWEFT_DEVICE void for_each_tile(const AttentionProblem& problem, auto visit) {
  const u32 in_head = problem.tiles_in_head.value;
  const u32 paired = problem.paired_heads * in_head;
#pragma unroll 1
  for (u32 turn = 0;; ++turn) {
    u32 matrix;
    u32 rank;
    if (turn < problem.paired_turns) {
      const u32 index = (turn / 2 * gridDim.x + blockIdx.x) * 2 + turn % 2;
      if (index >= paired) continue;
      matrix = index / problem.tiles_in_head;
      // Every second head runs backwards, so that the odd tiles in the middle of two heads meet.
      const u32 place = matrix % 2 == 0 ? index % problem.tiles_in_head
                                        : in_head - 1 - index % problem.tiles_in_head;
      rank = place % 2 == 0 ? place / 2 : in_head - 1 - place / 2;
    } else {
      const u32 index = (turn - problem.paired_turns) * gridDim.x +
                        (turn % 2 == 0 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (index >= problem.tiles - paired) return;
      const bool is_causal = problem.lookahead == 0;
      matrix = problem.paired_heads +
               (is_causal ? index % problem.other_heads : index / problem.tiles_in_head);
      rank = is_causal ? index / problem.other_heads : index % problem.tiles_in_head;
    }
    visit(Tile(problem, matrix, rank));
  }
}

/// The producer's loop. A whole warp calls it.
NUMWEFT_DEVICE void produce(Ring ring, const AttentionProblem& problem, const Maps& maps) {
  const bool leads = threadIdx.x % 32 == 0;
  for_each_tile(problem, [&](const Tile& tile) {
    const auto load_rows = [&](u32 offset, int rows, int which, const TensorMap& map,
                               const StridedMatrices& from, Step place, Barrier full) {
#pragma unroll
      for (int block = 0; block < kLoadedParts * blocks_of(which); ++block) {
        hopper::load_box(
            ring.at(offset + block * rows * 128), map,
            {block % blocks_of(which) * 64, place.row,
             (from.inner_batch != 0 ? place.head * kParts : 0) + block / blocks_of(which),
             from.outer_batch != 0 ? tile.item : 0},
            full);
      }
    };
    const Barrier arrival = ring.full(kStages + ring.buffer());
    ring.empty(kStages + ring.buffer()).wait(ring.buffer_phase() ^ 1);
    if (leads) {
      arrival.arrive_expecting(kResidentBytes);
#pragma unroll
      for (int which = 0; which < kResidentArrays; ++which) {
        load_rows(resident_offset(ring.buffer(), which), kRows, which, maps.resident[which],
                  problem.resident[which], tile.resident_rows(problem), arrival);
      }
    }
    ++ring.tiles;
    Step place = tile.first_step(problem);
#pragma unroll 1
    for (int number = 0; number < tile.stages(); ++number) {
      const Barrier full = ring.full(ring.stage);
      ring.empty(ring.stage).wait(ring.phase ^ 1);
      if (leads) {
        full.arrive_expecting(kStep * (tile.stage_holds(number, 0) * row_bytes(0) +
                                       tile.stage_holds(number, 1) * row_bytes(1)));
#pragma unroll
        for (int which = 0; which < 2; ++which) {
          if (!tile.stage_holds(number, which)) continue;
          load_rows(streamed_offset(ring.stage, which), kStep, which, maps.streamed[which],
                    problem.streamed[which], Tile::lagged(place, which), full);
        }
      }
      if constexpr (kKeysAreResident) {
        copy_statistics(ring.memory + statistics_offset(ring.stage), problem, tile, place, 32);
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full.address)
                     : "memory");
      }
      __syncwarp();
      place = tile.after(place);
      ring.advance();
    }
  });
  if (kKeysAreResident) asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Calls `multiply(term, of_queries, of_keys)` for each product of parts, smallest first.
NUMWEFT_DEVICE void for_each_term(auto multiply) {
  constexpr SplitForm kForm = form_of(kSplit);
#pragma unroll
  for (int term = 0; term < kForm.product_count; ++term)
    multiply(term, kForm.products[term].of_a, kForm.products[term].of_b);
}

struct Engine {
  Ring ring;
  int group;
  /// With scaled parts: what undoes the scales of a query and a key, and the sums of the products
  /// that have a low part.
  float unscale;
  Scores of_low_parts;

  NUMWEFT_DEVICE void take_resident(const Tile&) const {
    ring.full(kStages + ring.buffer()).wait(ring.buffer_phase());
  }
  NUMWEFT_DEVICE void take_stage(const Tile&, int) const { ring.full(ring.stage).wait(ring.phase); }
  NUMWEFT_DEVICE void release_resident() {
    release(kStages + ring.buffer());
    ++ring.tiles;
  }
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

  // Ping-pong: the warpgroups issue their products in turn, so that one's overlap another's
  // softmax.
  NUMWEFT_DEVICE void wait_for_turn() const { hopper::named_sync(1 + group, 256); }
  NUMWEFT_DEVICE void pass_turn() const {
    hopper::named_signal(group + 1 == kWarpgroups ? 1 : 2 + group, 256);
  }
  NUMWEFT_DEVICE void in_turn(auto start) const {
    if (kTakesTurns) wait_for_turn();
    start();
    if (kTakesTurns) pass_turn();
  }

  /// The resident rows are read from shared memory each time. Held in registers from step to step,
  /// they were overwritten by the assembler of CUDA 13.0.
  template <int kWhich>
  NUMWEFT_DEVICE void start_products(Scores& products) {
    const Descriptor resident =
        Descriptor::at(ring.at(resident_offset(ring.buffer(), kWhich) + group * 64 * 128));
    const Descriptor streamed = Descriptor::at(ring.at(streamed_offset(ring.stage, kWhich)));
    hopper::wgmma_fence();
    for_each_term([&](int term, int of_queries, int of_keys) {
      const bool is_apart = kIsScaled && min(of_queries, of_keys) == 0;
      const bool follows = term > 0 && (is_apart || !kIsScaled);
#pragma unroll
      for (int slice = 0; slice < width_of(kWhich) / 16; ++slice) {
        const auto offset = [&](int part, int rows) {
          return (part * blocks_of(kWhich) + slice / 4) * rows * 128 + slice % 4 * 32;
        };
        Wgmma<kStep>::multiply(is_apart ? of_low_parts : products,
                               resident + offset(kKeysAreResident ? of_keys : of_queries, kRows),
                               streamed + offset(kKeysAreResident ? of_queries : of_keys, kStep),
                               follows || slice > 0);
      }
    });
    hopper::wgmma_commit();
  }

  /// Turns finished products of high parts into whole products.
  NUMWEFT_DEVICE void join_products(Scores& products) {
    hopper::acquire(of_low_parts);
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i)
      products[i] = fmaf(of_low_parts[i], kLowUnscale, products[i]) * unscale;
  }

  /// It adds to `sums`, but for float32 it sets them.
  template <int kWhich>
  NUMWEFT_DEVICE void start_weighted_sums(float (&sums)[width_of(kWhich) / 2],
                                          Weights& weights) const {
    const Descriptor streamed =
        Descriptor::at(ring.at(streamed_offset(ring.stage, kWhich)), kStep * 128);
    if constexpr (!kIsFloat32) hopper::acquire(sums);
#pragma unroll
    for (int i = 0; i < kParts * kStep / 16; ++i) hopper::acquire(weights[i % kParts][i / kParts]);
    hopper::wgmma_fence();
    for_each_term([&](int term, int of_weights, int of_rows) {
#pragma unroll
      for (int slice = 0; slice < kStep / 16; ++slice) {
        Wgmma<width_of(kWhich)>::template multiply<hopper::Major::kOuter>(
            sums, weights[kIsScaled && of_rows == 0 ? kParts - 1 : of_weights][slice],
            streamed + (of_rows * blocks_of(kWhich) * kStep + slice * 16) * 128,
            !kIsFloat32 || term + slice > 0);
      }
    });
    hopper::wgmma_commit();
  }

  /// `kLater` products have been started since the one that makes these sums.
  template <int kLater, int kCount>
  NUMWEFT_DEVICE void finish(float (&sums)[kCount]) const {
    hopper::wgmma_wait<kLater>();
    hopper::acquire(sums);
  }

  /// Like `store_result`. With `kStoresLines`, each warp turns 64 columns at a time around in its
  /// own 2 KB of shared memory, and then writes whole cache lines.
  template <int kWhich>
  NUMWEFT_DEVICE void store(float (&sums)[width_of(kWhich) / 2], const float (&factors)[2],
                            const AttentionProblem& problem, const Tile& tile) const {
    if constexpr (!kStoresLines) return store_result<kWhich>(sums, factors, problem, tile);
    const int lane = threadIdx.x % 32;
    const u32 own = statistics_offset(kStages) + kBarrierBytes + threadIdx.x / 32 * 2048;
    const int first_row = tile.row + threadIdx.x / 32 * 16 + lane / 8;
    const StridedMatrices& to = problem.results[kWhich];
    u16* const corner = tile.at<u16>(to, tile.head, first_row) + lane % 8 * 8;
#pragma unroll
    for (int block = 0; block < blocks_of(kWhich); ++block) {
      __syncwarp();
#pragma unroll
      for (int i = 32 * block; i < min(32 * block + 32, width_of(kWhich) / 2); i += 8) {
        const auto pair = [&](int n) {
          return pack_pair<kIsBfloat16>(sums[i + 2 * n] * factors[n % 2],
                                        sums[i + 2 * n + 1] * factors[n % 2]);
        };
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         ring.at(own + chunk_offset(16, lane % 16, i % 32 / 4 + lane / 16))),
                     "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3))
                     : "memory");
      }
      __syncwarp();
#pragma unroll
      for (int row = 0; row < 16; row += 4) {
        uint4 chunk{};
        if (first_row + row < tile.resident_length())
          chunk = *reinterpret_cast<const uint4*>(ring.memory + own +
                                                  chunk_offset(16, row + lane / 8, lane % 8));
        if (first_row + row < (kKeysAreResident ? problem.keys : problem.queries.value) &&
            64 * block + lane % 8 * 8 < problem.widths[kWhich])
          *reinterpret_cast<uint4*>(corner + row * to.row + 64 * block) = chunk;
      }
    }
  }

  /// Keeps the arithmetic behind `scores` ahead of the next `finish`, so that it runs beside the
  /// product. The assembler would move that wait up, but not past this loop, which ends at once.
  NUMWEFT_DEVICE void compute_now(Scores& scores) const {
    hopper::acquire(scores);
    ring.full(ring.stage).wait(ring.phase);
  }
};

extern "C" __global__ void __launch_bounds__(128 * kWarpgroups + 128, 1)
    attention_wgmma(const __grid_constant__ AttentionProblem problem,
                    const __grid_constant__ Maps maps) {
  extern __shared__ char memory[];
  const Ring ring{memory + (-hopper::shared_address(memory) & 1023)};
  // The shuffle shows the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x < kStages + kResidentBuffers) {
    ring.full(threadIdx.x).initialize(kKeysAreResident && threadIdx.x < kStages ? 33 : 1);
    ring.empty(threadIdx.x).initialize(kConsumerWarps * kReleasingLanes);
    hopper::publish_barriers();
  } else if (threadIdx.x == 32) {
    for (int which = 0; which < kResidentArrays; ++which) hopper::prefetch(maps.resident[which]);
    for (const TensorMap& map : maps.streamed) hopper::prefetch(map);
  }
  __syncthreads();
  begin_pass();
  // After a scaled split, the kernels for both kinds of parts are launched, and one has work.
  if (kIsFloat32 && kIsForward && (problem.verdict->is_scaled != 0) != kIsScaled) return;

  if (warp >= kConsumerWarps) {
    if constexpr (kWarpgroups > 1) hopper::shrink_registers<kWarpgroups == 2 ? 24 : 32>();
    if (warp == kConsumerWarps) {
      produce(ring, problem, maps);
      if (blockIdx.x == 0) end_pass();
    }
  } else {
    if constexpr (kWarpgroups > 1)
      hopper::grow_registers<kWarpgroups == 2 ? 240 : kWarpgroups == 3 ? 160 : 112>();
    Engine engine{ring, warp / 4, kIsScaled ? problem.verdict->unscale : 1};
    if (kTakesTurns && engine.group == kWarpgroups - 1) engine.pass_turn();
    for_each_tile(problem, [&](const Tile& tile) { run_pass(engine, problem, tile); });
    if (kTakesTurns && engine.group == 0) engine.wait_for_turn();
  }
}
