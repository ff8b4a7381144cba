#pragma once

// The main loops of the warp-level kernel. A multistage pipeline in shared memory is filled ahead
// of the products.

#include "sparse_instructions.cuh"
#include "wmma_operands.cuh"

constexpr int kSlices = kDepth * kInputBytes / 32 / kFragmentsOfB;

static_assert(kSlices % 2 == 0, "the two sets of fragments must swap back within a step");

/// For each 16 of a warp's rows, four sums for each 8 of its columns.
using WarpSums = Sum[kWarpRows / 16][kWarpColumns / 2];

/// The main loop when the tensor cores accumulate over all of k. Each warp reads its next fragments
/// while it multiplies the last.
NUMWEFT_DEVICE void multiply_directly(auto& sums, char* ring, const GemmProblem& problem,
                                      const Tile& tile) {
  using Loader = StageLoader<1>;
  u32 from_a[2][kWarpRows / 16][4];
  u32 from_b[2][kWarpColumns / 16][kFragmentsOfB][4];
  const ReaderOfA a;
  const ReaderOfB b;
  const auto read_slice = [&](const char* stage, int slice) {
#pragma unroll
    for (int i = 0; i < kWarpRows / 16; ++i) a.read(from_a[slice % 2][i], stage, i, slice);
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16 * kFragmentsOfB; ++j) {
      b.read(from_b[slice % 2][j / kFragmentsOfB][j % kFragmentsOfB], stage + Loader::kABytes,
             j / kFragmentsOfB, slice * kFragmentsOfB + j % kFragmentsOfB);
    }
  };
  Loader loader(problem, tile);
  loader.fill(ring);
  u32 reading = 0;
  u32 filling = (Loader::kStages - 1) * Loader::kStageBytes;
  read_slice(ring, 0);

  SparseMetadata metadata[kWarpRows / 16];
#pragma unroll
  for (int i = 0; kIsSparse && i < kWarpRows / 16; ++i)
    metadata[i] = {problem, tile, tile.row + warp_row() + 16 * i};
  const auto multiply_step = [&]<bool kIsQuick>(int steps_after) {
    u32 words[kWarpRows / 16];
#pragma unroll
    for (int i = 0; kIsSparse && i < kWarpRows / 16; ++i) words[i] = metadata[i].take(steps_after);
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice == kSlices - 1) {
        loader.end_step(ring + filling, true);
        filling = reading;
        reading = Loader::after(reading);
      }
      read_slice(ring + reading, (slice + 1) % kSlices);
      if (slice < kSlices - 1) loader.copy<kIsQuick>(ring + filling, slice, kSlices - 1);
#pragma unroll
      for (auto& fragments : from_b[slice % 2]) round_fragment<kInput>(fragments[0]);
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        round_fragment<kInput>(from_a[slice % 2][i]);
#pragma unroll
        for (int turn = 0; turn < kWarpColumns / 8; ++turn) {
          // Going back and forth, each product shares a fragment with the one before.
          const int j = i % 2 != 0 ? kWarpColumns / 8 - 1 - turn : turn;
          const u32* const early = from_b[slice % 2][j / 2][0] + j % 2 * 2;
          const u32* const late = from_b[slice % 2][j / 2][kFragmentsOfB - 1] + j % 2 * 2;
          if constexpr (kIsSparse) {
            multiply_add_sparse<kInputIsBfloat16>(sums[i] + 4 * j, from_a[slice % 2][i], early,
                                                  late, words[i], slice);
          } else {
            multiply_add<kInput>(sums[i] + 4 * j, from_a[slice % 2][i], early);
          }
        }
      }
    }
  };
  Loader::for_steps(tile, multiply_step);
}

/// The main loop with promotion, for parts of float32 and for 8-bit floats. Tensor cores truncate
/// as they add, so they accumulate only one step, and ordinary additions add that to the totals.
template <Split kCut, MmaInput kPart>
NUMWEFT_DEVICE void multiply_and_promote(auto& sums, char* ring, const GemmProblem& problem,
                                         const Tile& tile) {
  constexpr SplitForm kForm = form_of(kCut);
  constexpr int kPieces = kForm.parts * kSlices;
  constexpr int kRuns = kWarpColumns / 16;
  using Loader = StageLoader<kForm.parts>;
  const ReaderOfA a;
  const ReaderOfB b;
  Loader loader(problem, tile);
  loader.fill(ring);
  u32 reading = 0;
  u32 filling = (Loader::kStages - 1) * Loader::kStageBytes;
  // The products with a scaled low part are so small that their truncation does not matter.
  constexpr int kLowProducts = kForm.low_shift > 0 ? kForm.product_count - 1 : 0;
  float of_low_parts[kWarpRows / 16][kWarpColumns / 2] = {};
  Loader::for_steps(tile, [&]<bool kIsQuick>(int /*steps_after*/) {
    u32 from_a[kWarpRows / 16][kPieces][4];
#pragma unroll
    for (int i = 0; i < kWarpRows / 16 * kPieces; ++i) {
      a.read(from_a[i / kPieces][i % kPieces],
             ring + reading + i % kPieces / kSlices * LoaderOfA::kPartBytes, i / kPieces,
             i % kSlices);
    }
    // A run is all the products of 16 columns.
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      u32 from_b[kPieces][4];
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        b.read(from_b[piece],
               ring + reading + Loader::kABytes + piece / kSlices * LoaderOfB::kPartBytes, run,
               piece % kSlices);
      }
      // Early copies have time to arrive even where there are only two stages.
      if (run < 2) loader.template copy<kIsQuick>(ring + filling, run, 2);
      if (run == kRuns - 1) loader.end_step(ring + filling, true);
      float of_run[kWarpRows / 16][8] = {};
#pragma unroll
      for (int term = 0; term < kForm.product_count * kSlices; ++term) {
        const auto [of_a, of_b] = form_of(kCut).products[term / kSlices];
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) {
          float* const into = term / kSlices < kLowProducts ? of_low_parts[i] + 8 * run : of_run[i];
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            multiply_add<kPart>(into + 4 * half, from_a[i][of_a * kSlices + term % kSlices],
                                from_b[of_b * kSlices + term % kSlices] + 2 * half);
          }
        }
      }
#pragma unroll
      for (int i = 0; i < kWarpRows / 2; ++i) sums[i / 8][8 * run + i % 8] += of_run[i / 8][i % 8];
    }
    filling = reading;
    reading = Loader::after(reading);
  });
#pragma unroll
  for (int i = 0; kLowProducts > 0 && i < kWarpRows * 2; ++i) {
    Sum& sum = sums[i / 32][i % 32];
    sum = fmaf(of_low_parts[i / 32][i % 32], 1.0F / (1 << kForm.low_shift), sum) *
          problem.ranges.verdict->unscale;
  }
}

/// Adds a tile's products to `sums`, by the loop that suits the operands.
NUMWEFT_DEVICE void multiply_tile(auto& sums, char* ring, const GemmProblem& problem,
                                  const Tile& tile) {
  if constexpr (kSplit == Split::kScaled) {
    if (has_scaled_parts(problem.ranges)) {
      multiply_and_promote<kSplit, MmaInput::kFloat16>(sums, ring, problem, tile);
    } else {
      multiply_and_promote<Split::kExact, kInput>(sums, ring, problem, tile);
    }
  } else if constexpr (kPromotes) {
    multiply_and_promote<kSplit, kInput>(sums, ring, problem, tile);
  } else {
    multiply_directly(sums, ring, problem, tile);
  }
  wait_for_all_copies();
}
