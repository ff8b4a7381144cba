#pragma once

// Where a tile of attention lies, and which of its scores are seen. The generated source defines
// the kernel's constants before it includes this file, and `mask_element` after.

#include "attention_problem.cuh"
#include "warp_instructions.cuh"

using numweft::cuda::AttentionProblem;
using numweft::cuda::StridedMatrices;

constexpr int kRows = 64 * kWarpgroups;
// Minus infinity, the score of a key that is not seen. Before NVRTC 12.3 it cannot be a constant.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203
constexpr float kHidden = __builtin_bit_cast(float, 0xFF800000);
#else
#define kHidden bit_cast<float>(0xFF800000)
#endif
enum Statistic { kRowMax, kInverseSum, kDelta, kStatistics };

// In shared memory an array is blocks of 64 columns, whose rows of 128 bytes are swizzled as TMA
// does. The resident pair comes first, then the stages, then each stage's statistics.
constexpr int width_of(int which) { return which == 0 ? kWidth : kValueWidth; }
constexpr int kResidentArrays = kIsForward ? 1 : 2;
constexpr u32 kResidentBytes = kRows * (kWidth + (kIsForward ? 0 : kValueWidth)) * 2;
constexpr u32 kStageBytes = kStep * (kWidth + kValueWidth) * 2;
constexpr u32 kStatisticsBytes = kKeysAreResident ? kStatistics * kStep * 4 : 0;
constexpr u32 resident_offset(int which) { return which * kRows * kWidth * 2; }
constexpr u32 streamed_offset(u32 stage, int which) {
  return kResidentBytes + stage * kStageBytes + which * kStep * kWidth * 2;
}
constexpr u32 statistics_offset(u32 stage) {
  return streamed_offset(kStages, 0) + stage * kStatisticsBytes;
}

/// The streamed rows of one step.
struct Step {
  int head;
  int row;
};

struct Tile {
  int item;
  int head;
  int row;
  /// How many keys this item of the batch has.
  int length;
  int first_streamed;
  int steps_in_head;
  int steps;

  NUMWEFT_DEVICE Tile(const AttentionProblem& problem, u32 index) {
    const u32 matrix = index / problem.tiles_in_head;
    const u32 place = index % problem.tiles_in_head;
    item = matrix / problem.heads;
    head = matrix % problem.heads;
    // Causal tiles come long and short in turn, so that any two neighbours are the same work.
    row = kRows * (!kIsCausal                      ? place
                   : place % 2 == kKeysAreResident ? problem.tiles_in_head - 1 - place / 2
                                                   : place / 2);
    length = problem.keys;
    if (kHasLengths) length = min(max(*at<i64>(problem.lengths, 0, 0), 0LL), i64{length});
    const int shift = length - problem.queries;
    first_streamed = kKeysAreResident && kIsCausal ? max(row - shift, 0) / kStep * kStep : 0;
    const int end = kKeysAreResident ? (row < length ? problem.queries : 0)
                    : kIsCausal      ? min(row + kRows + shift, length)
                                     : length;
    steps_in_head = max((end - first_streamed + kStep - 1) / kStep, 1);
    steps = steps_in_head * (kKeysAreResident ? problem.gqa_group_size : 1);
  }

  NUMWEFT_DEVICE Step step(const AttentionProblem& problem, u32 number) const {
    if (!kKeysAreResident) return {head / problem.gqa_group_size, int(number) * kStep};
    return {head * problem.gqa_group_size + int(number / steps_in_head),
            first_streamed + int(number % steps_in_head) * kStep};
  }

  /// The forward pass needs a step's values only with the next step's keys, so they lag by a stage.
  NUMWEFT_DEVICE int stages() const { return steps + kIsForward; }
  /// The step whose rows of a streamed array a stage holds, or -1.
  NUMWEFT_DEVICE int step_in(int stage, int which) const {
    const int number = stage - (kIsForward ? which : 0);
    return number < steps ? number : -1;
  }

  template <class T>
  NUMWEFT_DEVICE T* at(const StridedMatrices& x, int of_head, int of_row) const {
    return reinterpret_cast<T*>(x.data) + item * x.outer_batch + of_head * x.inner_batch +
           of_row * x.row;
  }
};

// Where a thread's sum i lies in its tile, as tensor cores leave it.
NUMWEFT_DEVICE int row_of(int i) {
  return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + (i & 2) * 4;
}
NUMWEFT_DEVICE int column_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

using Scores = float[kStep / 2];
/// Scores as the left operand of a product, 16 columns at a time.
using Weights = u32[kStep / 16][4];

/// What to add to a score. Unless `kMaskAdds`, whether the score is seen.
NUMWEFT_DEVICE float mask_element(MaskElement element);

/// Turns products into scores. Unless `kScalesFirst`, the scale is left to `shifted_exp`.
NUMWEFT_DEVICE void make_scores(Scores& scores, const AttentionProblem& problem, const Tile& tile,
                                Step step) {
#pragma unroll
  for (int i = 0; i < (kScalesFirst ? kStep / 2 : 0); ++i) scores[i] *= problem.scale;
  const int first_query = kKeysAreResident ? step.row : tile.row;
  const int first_key = kKeysAreResident ? tile.row : step.row;
  const auto keys_seen = [&](int query) {
    return kIsCausal ? min(query + 1 + tile.length - problem.queries, tile.length) : tile.length;
  };
  if (!kHasMask && first_key + (kKeysAreResident ? kRows : kStep) <= keys_seen(first_query)) return;
#pragma unroll
  for (int i = 0; i < kStep / 2; ++i) {
    const int query = first_query + (kKeysAreResident ? column_of(i) : row_of(i));
    const int key = first_key + (kKeysAreResident ? row_of(i) : column_of(i));
    if constexpr (kHasMask) {
      const float element = mask_element(tile.at<MaskElement>(
          problem.mask, kKeysAreResident ? step.head : tile.head,
          min(query, problem.queries - 1))[min(key, problem.keys - 1) * problem.mask.column]);
      if (kMaskAdds) scores[i] += element;
      if ((!kMaskAdds && element == 0) || query >= problem.queries) scores[i] = kHidden;
    }
    if (key >= keys_seen(query)) scores[i] = kHidden;
  }
}

/// exp(score - row maximum). The maximum is subtracted before scaling: in one multiply-add with the
/// scale, a huge one would not cancel exactly.
NUMWEFT_DEVICE float shifted_exp(float score, float row_max, const AttentionProblem& problem) {
  constexpr float kLog2E = 1.4426950408889634F;
  float x = (score - row_max) * (kScalesFirst ? kLog2E : kLog2E * problem.scale);
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

NUMWEFT_DEVICE void narrow(Weights& weights, const Scores& scores) {
#pragma unroll
  for (int i = 0; i < kStep / 4; ++i)
    weights[i / 4][i % 4] = pack_pair<kIsBfloat16>(scores[2 * i], scores[2 * i + 1]);
}

/// Stores a thread's sums, times a factor for each of its two rows.
template <int kWhich>
NUMWEFT_DEVICE void store_result(const float (&sums)[width_of(kWhich) / 2],
                                 const float (&factors)[2], const AttentionProblem& problem,
                                 const Tile& tile) {
  const StridedMatrices& to = problem.results[kWhich];
  const bool is_odd = threadIdx.x % 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile.row + row_of(2 * half);
    const int width =
        row < (kKeysAreResident ? problem.keys : problem.queries) ? problem.widths[kWhich] : 0;
    u16* const line = tile.at<u16>(to, tile.head, row);
#pragma unroll
    for (int i = 2 * half; i < width_of(kWhich) / 2; i += 8) {
      const auto pair = [&](int j) {
        return pack_pair<kIsBfloat16>(sums[j] * factors[half], sums[j + 1] * factors[half]);
      };
      // Neighbours trade pairs, so that four threads fill a sector of 32 bytes.
      const u32 traded = __shfl_xor_sync(~0U, is_odd ? pair(i) : pair(i + 4), 1);
      const uint2 run{is_odd ? traded : pair(i), is_odd ? pair(i + 4) : traded};
      const int column = column_of(i) + (is_odd ? 6 : 0);
      if constexpr (kStoresRuns) {
        if (column < width) *reinterpret_cast<uint2*>(line + column) = run;
      } else {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (column + j < width)
            line[(column + j) * to.column] = bit_cast<Pack<u16, 4>>(run).lanes[j];
        }
      }
    }
  }
}

/// Starts a copy of a step's statistics, which `threads` threads share. Past the end they are
/// zeros.
NUMWEFT_DEVICE void copy_statistics(char* to, const AttentionProblem& problem, const Tile& tile,
                                    Step step, int threads) {
#pragma unroll
  for (int which = 0; which < kStatistics; ++which) {
    for (int i = threadIdx.x % threads; i < kStep; i += threads) {
      const bool is_inside = step.row + i < problem.queries;
      const float* from =
          tile.at<float>(problem.statistics[which], step.head, is_inside ? step.row + i : 0);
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
