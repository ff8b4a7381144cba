#pragma once

// Where a tile of attention lies, in its arrays and in shared memory, and which of its scores are
// seen.

#include "attention_softmax.cuh"
#include "operand_parts.cuh"
#include "splitter.cuh"

constexpr int kRows = 64 * kWarpgroups;
/// Only the forward pass has a kernel for scaled parts. Unlike a product's, it takes no others.
constexpr bool kIsScaled = kSplit == Split::kScaled;
constexpr int kLoadedParts = form_of(kSplit).parts;
constexpr float kLowUnscale = 1.0F / (1 << form_of(kSplit).low_shift);
/// Weights are at most 1, so this is the scale that suits float16.
constexpr float kWeightScale = 1 << 15;

// In shared memory an array is blocks of 64 columns, whose rows of 128 bytes are swizzled as TMA
// does, and its parts follow one another. The buffers of the resident pair come first, then the
// stages, then each stage's statistics.
constexpr int width_of(int which) { return which == 0 ? kWidth : kValueWidth; }
constexpr int blocks_of(int which) { return (width_of(which) + 63) / 64; }
constexpr u32 row_bytes(int which) { return kLoadedParts * blocks_of(which) * 128; }
constexpr int kResidentArrays = kIsForward ? 1 : 2;
constexpr u32 kResidentBytes = kRows * (row_bytes(0) + (kIsForward ? 0 : row_bytes(1)));
constexpr u32 kStageBytes = kStep * (row_bytes(0) + row_bytes(1));
constexpr u32 kStatisticsBytes = kKeysAreResident ? kStatistics * kStep * 4 : 0;
constexpr u32 resident_offset(u32 buffer, int which) {
  return buffer * kResidentBytes + which * kRows * row_bytes(0);
}
constexpr u32 streamed_offset(u32 stage, int which) {
  return kResidentBuffers * kResidentBytes + stage * kStageBytes + which * kStep * row_bytes(0);
}
constexpr u32 statistics_offset(u32 stage) {
  return streamed_offset(kStages, 0) + stage * kStatisticsBytes;
}

/// The swizzled offset, in bytes, of a chunk of eight columns in an array of `rows` rows.
NUMWEFT_DEVICE u32 chunk_offset(int rows, int row, int chunk) {
  return (chunk / 8 * rows + row) * 128 + (chunk % 8 ^ row % 8) * 16;
}

/// Where the streamed rows of one step start, or the resident rows.
struct Step {
  int head;
  int row;
};

/// A block's resident rows. Its steps are aligned to the end of the rows that it sees, so the first
/// may start before row 0, where copies give zeros, and none reads past a length. Resident rows
/// past a length are multiplied like any others, but reach only their own results, which become
/// zeros.
struct Tile : Item {
  int head;
  int row;
  int first_streamed;
  int steps_in_head;
  int steps;
  /// The streamed rows that every resident row sees.
  Range open;

  /// `rank` orders the tiles of a head from the longest to the shortest.
  NUMWEFT_DEVICE Tile(const AttentionProblem& problem, u32 matrix, u32 rank)
      : Item(problem, matrix / problem.heads) {
    head = matrix % problem.heads;
    row = kRows * (kKeysAreResident ? rank : problem.tiles_in_head.value - 1 - rank);
    const Range first = seen_by(problem, row);
    const Range last = seen_by(problem, min(row + kRows, resident_length()) - 1);
    const int end = row < resident_length() ? max(last.end, 0) : 0;
    steps_in_head = max((end - first.begin + kStep - 1) / kStep, 1);
    steps = steps_in_head * (kKeysAreResident ? problem.gqa_group_size.value : 1);
    first_streamed = end - steps_in_head * kStep;
    open = {last.begin, first.end};
  }

  NUMWEFT_DEVICE int resident_length() const {
    return kKeysAreResident ? key_length : query_length;
  }
  NUMWEFT_DEVICE Range seen_by(const AttentionProblem& problem, int resident_row) const {
    return kKeysAreResident ? queries_that_see(problem, resident_row)
                            : keys_seen_by(problem, resident_row);
  }

  NUMWEFT_DEVICE Step resident_rows(const AttentionProblem& problem) const {
    return {kKeysAreResident ? int(head / problem.group_parts) : head, row};
  }
  NUMWEFT_DEVICE Step first_step(const AttentionProblem& problem) const {
    return {
        kKeysAreResident ? head * problem.gqa_group_size.value : int(head / problem.gqa_group_size),
        first_streamed};
  }
  NUMWEFT_DEVICE Step after(Step step) const {
    if (kKeysAreResident && step.row == first_streamed + (steps_in_head - 1) * kStep)
      return {step.head + 1, first_streamed};
    return {step.head, step.row + kStep};
  }

  /// The forward pass needs a step's values only with the next step's keys, so they lag by a stage.
  NUMWEFT_DEVICE int stages() const { return steps + kIsForward; }
  NUMWEFT_DEVICE bool stage_holds(int stage, int which) const {
    return !kIsForward || (which == 0 ? stage < steps : stage > 0);
  }
  /// The rows of a streamed array that are in the stage of `step`.
  NUMWEFT_DEVICE static Step lagged(Step step, int which) {
    return {step.head, step.row - (kIsForward ? which * kStep : 0)};
  }
};

// Where a thread's sum i lies in its tile, as tensor cores leave it.
NUMWEFT_DEVICE int row_of(int i) {
  return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + (i & 2) * 4;
}
NUMWEFT_DEVICE int column_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

using Scores = float[kStep / 2];
/// Scores as the left operand of a product, 16 columns at a time. Scaled weights have a low
/// and a high part, and then the high one made smaller, to meet low parts that were made larger. So
/// all three products can share one accumulator.
using Weights = u32[kParts][kStep / 16][4];

/// The elements of the task's mask for a thread's scores. A place outside the mask has the nearest
/// inside.
struct MaskElements {
  MaskElement elements[kStep / 2];

  NUMWEFT_DEVICE void load(const AttentionProblem& problem, const Tile& tile, Step step) {
    if constexpr (!kHasMask) return;
    const StridedMatrices& mask = problem.mask;
    const i64 across = kKeysAreResident ? mask.row : mask.column;
    const MaskElement* lines[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int last = (kKeysAreResident ? problem.keys : problem.queries.value) - 1;
      lines[half] =
          tile.at<MaskElement>(mask, kKeysAreResident ? step.head : tile.head, 0) +
          min(tile.row + row_of(2 * half), last) * (kKeysAreResident ? mask.column : mask.row);
    }
    // In the usual case, the offsets are constants.
    if (!kKeysAreResident && across == 1 && step.row >= 0) {
#pragma unroll
      for (int i = 0; i < kStep / 2; ++i)
        elements[i] = (lines[i / 2 % 2] + (step.row + column_of(0)))[i / 4 * 8 + i % 2];
    } else {
#pragma unroll
      for (int i = 0; i < kStep / 2; ++i)
        elements[i] = lines[i / 2 % 2][max(step.row + column_of(i), 0) * across];
    }
  }
};

/// Applies the task's mask, and hides the keys that a query does not see.
NUMWEFT_DEVICE void mask_scores(Scores& scores, const MaskElements& mask,
                                const AttentionProblem& problem, const Tile& tile, Step step) {
#pragma unroll
  for (int i = 0; i < (kHasMask ? kStep / 2 : 0); ++i)
    scores[i] = masked(scores[i], mask.elements[i]);
  const auto is_open = [&](int first, int count) {
    return step.row + first >= tile.open.begin && step.row + first + count <= tile.open.end;
  };
  if (is_open(0, kStep)) return;
  Range seen[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Range rows = tile.seen_by(problem, tile.row + row_of(2 * half));
    seen[half] = {rows.begin - step.row - column_of(0), rows.end - step.row - column_of(0)};
  }
#pragma unroll
  for (int first = 0; first < kStep; first += 32) {
    if (is_open(first, min(kStep - first, 32))) continue;
#pragma unroll
    for (int i = first / 2; i < min(first + 32, kStep) / 2; ++i) {
      const int column = i / 4 * 8 + i % 2;
      if (column < seen[i / 2 % 2].begin || column >= seen[i / 2 % 2].end) scores[i] = kHidden;
    }
  }
}

/// Zeros the elements whose weights dropout drops, and multiplies the rest by `factor`.
NUMWEFT_DEVICE void drop(Scores& x, float factor, const AttentionProblem& problem, const Tile& tile,
                         Step step) {
  if constexpr (kHasDropout) {
    const u32 seed = *tile.at<u32>(problem.seeds, kKeysAreResident ? step.head : tile.head, 0);
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i) {
      const int resident = tile.row + row_of(i);
      const int streamed = step.row + column_of(i);
      const bool keeps = kKeysAreResident ? is_kept(problem, seed, streamed, resident)
                                          : is_kept(problem, seed, resident, streamed);
      x[i] = keeps ? x[i] * factor : 0;
    }
  }
}

NUMWEFT_DEVICE void narrow(Weights& weights, const Scores& scores) {
#pragma unroll
  for (int i = 0; i < kStep / 4; ++i) {
    float rest[2] = {scores[2 * i], scores[2 * i + 1]};
    if constexpr (kIsScaled) {
      const u32 high = weights[1 % kParts][i / 4][i % 4] =
          take_scaled_part(rest[0], rest[1], kWeightScale);
      weights[0][i / 4][i % 4] = pack_pair<false>(rest[0], rest[1]);
      asm("mul.f16x2 %0, %1, %2;"
          : "=r"(weights[kParts - 1][i / 4][i % 4])
          : "r"(high), "r"(pack_pair<false>(kLowUnscale, kLowUnscale)));
    } else if constexpr (kIsFloat32) {
#pragma unroll
      for (int part = kParts - 1; part >= 0; --part)
        weights[part][i / 4][i % 4] = take_exact_part(rest[0], rest[1]);
    } else {
      weights[0][i / 4][i % 4] = pack_pair<kIsBfloat16>(rest[0], rest[1]);
    }
  }
}

/// Stores a thread's sums, times a factor for each of its two rows.
template <int kWhich>
NUMWEFT_DEVICE void store_result(float (&sums)[width_of(kWhich) / 2], const float (&factors)[2],
                                 const AttentionProblem& problem, const Tile& tile) {
  const StridedMatrices& to = problem.results[kWhich];
  const bool is_odd = threadIdx.x % 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile.row + row_of(2 * half);
    const int width = row < (kKeysAreResident ? problem.keys : problem.queries.value)
                          ? problem.widths[kWhich]
                          : 0;
    const bool is_real = row < tile.resident_length();
    if constexpr (kIsFloat32) {
      float* const line = tile.at<float>(to, tile.head, row);
      bool is_finite = true;
#pragma unroll
      for (int i = 2 * half; i < width_of(kWhich) / 2; i += 4) {
        const Pack<float, 2> pair{is_real ? sums[i] * factors[half] : 0,
                                  is_real ? sums[i + 1] * factors[half] : 0};
        is_finite &= isfinite(pair.lanes[0] + pair.lanes[1]);
        if (kStoresRuns && column_of(i) < width) store<2>(line + column_of(i), pair);
#pragma unroll
        for (int j = 0; j < (kStoresRuns ? 0 : 2); ++j) {
          if (column_of(i) + j < width) line[(column_of(i) + j) * to.column] = pair.lanes[j];
        }
      }
      // The lower parts of an infinity are NaN, which then reaches every sum that it is a term of.
      if (!is_finite) problem.verdict->needs_fma = 1;
    } else {
      u16* const line = tile.at<u16>(to, tile.head, row);
#pragma unroll
      for (int i = 2 * half; i < width_of(kWhich) / 2; i += 8) {
        const auto pair = [&](int j) {
          const u32 bits =
              pack_pair<kIsBfloat16>(sums[j] * factors[half], sums[j + 1] * factors[half]);
          return is_real ? bits : 0;
        };
        // Neighbours trade pairs, so that four threads fill a sector of 32 bytes.
        const u32 traded = __shfl_xor_sync(~0U, is_odd ? pair(i) : pair(i + 4), 1);
        const uint2 run{is_odd ? traded : pair(i), is_odd ? pair(i + 4) : traded};
        const int column = column_of(i) + (is_odd ? 6 : 0);
        if (kStoresRuns && column < width) *reinterpret_cast<uint2*>(line + column) = run;
#pragma unroll
        for (int j = 0; j < (kStoresRuns ? 0 : 4); ++j) {
          if (column + j < width)
            line[(column + j) * to.column] = bit_cast<Pack<u16, 4>>(run).lanes[j];
        }
      }
    }
  }
}

/// Starts a copy of a step's statistics, which `threads` threads share. Before row 0 they are
/// zeros.
NUMWEFT_DEVICE void copy_statistics(char* to, const AttentionProblem& problem, const Tile& tile,
                                    Step step, int threads) {
#pragma unroll 1
  for (int i = threadIdx.x % threads; i < kStep; i += threads) {
#pragma unroll
    for (int which = 0; which < kStatistics; ++which) {
      const bool is_inside = step.row + i >= 0;
      const float* from =
          tile.at<float>(problem.statistics[which], step.head, max(step.row + i, 0));
      float* const place = reinterpret_cast<float*>(to) + which * kStep + i;
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(
                       u32(__cvta_generic_to_shared(place))),
                   "l"(from), "r"(is_inside ? 4 : 0)
                   : "memory");
#else
      *place = is_inside ? *from : 0;
#endif
    }
  }
}
