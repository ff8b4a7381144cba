#pragma once

// What all the attention kernels share: which keys a query sees, its scores, and their softmax. The
// generated source defines the kernel's constants before it includes this file, and `mask_element`
// after.

#include "attention_problem.cuh"
#include "warp_instructions.cuh"

using numweft::cuda::AttentionProblem;
using numweft::cuda::StridedMatrices;

// Minus infinity, the score of a key that is not seen. Before NVRTC 12.3 it cannot be a constant.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203
constexpr float kHidden = __builtin_bit_cast(float, 0xFF800000);
#else
#define kHidden bit_cast<float>(0xFF800000)
#endif

/// A weight is exp2((score - base) * factor + offset), and these say where a query's base and
/// offset are. For float32 they are the row maximum and the inverse sum instead, as in the portable
/// kernels.
enum Statistic { kBase, kOffset, kDelta, kStatistics };

/// What to add to a score. Unless `kMaskAdds`, whether the score is seen.
NUMWEFT_DEVICE float mask_element(MaskElement element);

/// Rows from `begin` to before `end`.
struct Range {
  int begin;
  int end;
};

/// One item of the batch.
struct Item {
  int item;
  int key_length;
  int query_length;

  NUMWEFT_DEVICE Item(const AttentionProblem& problem, int index) : item(index) {
    const auto length = [&](const StridedMatrices& given, int most) {
      return given.data == nullptr ? most : int(min(max(*at<i64>(given, 0, 0), 0LL), i64{most}));
    };
    key_length = length(problem.key_lengths, problem.keys);
    query_length = length(problem.query_lengths, problem.queries.value);
  }

  template <class T>
  NUMWEFT_DEVICE T* at(const StridedMatrices& x, int head, int row) const {
    return reinterpret_cast<T*>(x.data) + item * x.outer_batch + head * x.inner_batch + row * x.row;
  }

  NUMWEFT_DEVICE Range keys_seen_by(const AttentionProblem& problem, int query) const {
    const int after_own = query + 1 + key_length - query_length;
    return {max(after_own - problem.window, 0), min(after_own + problem.lookahead, key_length)};
  }
  NUMWEFT_DEVICE Range queries_that_see(const AttentionProblem& problem, int key) const {
    const int own = key + query_length - key_length;
    return {max(own - problem.lookahead, 0), min(own + problem.window, query_length)};
  }
};

NUMWEFT_DEVICE float masked(float score, MaskElement element) {
  const float x = mask_element(element);
  return kMaskAdds ? score + x : x != 0 ? score : kHidden;
}

/// Whether dropout keeps a weight. It is `attention::is_kept`, bit for bit.
NUMWEFT_DEVICE bool is_kept(const AttentionProblem& problem, u32 seed, u32 query, u32 key) {
  const auto mix = [](u32 x) {
    x = (x ^ x >> 16) * 0x85EBCA6BU;
    x = (x ^ x >> 13) * 0xC2B2AE35U;
    return x ^ x >> 16;
  };
  const u32 a = mix(seed + query * 0x9E3779B9U) | 1;
  const u32 b = mix(~seed + key * 0xBB67AE85U);
  return (a * b ^ __umulhi(a, b)) >= problem.least_kept;
}

/// The score of a product, over the soft cap.
NUMWEFT_DEVICE float capped_share(const AttentionProblem& problem, float product) {
  return tanhf(product * (problem.scale / problem.softcap));
}

/// The score of a product before any mask. Unless `kScalesFirst`, it lacks the scale.
NUMWEFT_DEVICE float score_of(const AttentionProblem& problem, float product) {
  if (kHasSoftcap) return problem.softcap * capped_share(problem, product);
  return kScalesFirst ? product * problem.scale : product;
}

/// What turns a difference of scores into a power of two.
NUMWEFT_DEVICE float exponent_factor(const AttentionProblem& problem) {
  constexpr float kLog2E = 1.4426950408889634F;
  return kScalesFirst ? kLog2E : kLog2E * problem.scale;
}

NUMWEFT_DEVICE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// How a row maximum is taken off its scores. Usually that is part of the multiply-add that scales
/// them. A huge maximum would not cancel exactly there, so it is subtracted first, as the base.
struct Shift {
  float base;
  float offset;

  NUMWEFT_DEVICE Shift(float row_max, float factor) {
    // A query that has seen no key subtracts 0, to avoid NaN.
    if (row_max == kHidden) row_max = 0;
    const bool is_huge = kIsFloat32 || fabsf(row_max * factor) > 512;
    base = is_huge ? row_max : 0;
    offset = is_huge ? 0 : -row_max * factor;
  }
};

/// Stores a query's statistics, and gives the factor that turns its sums into its result.
NUMWEFT_DEVICE float finish_row(const AttentionProblem& problem, const Item& item, int head,
                                int query, float row_max, float total, bool stores) {
  const float inverse = total == 0 ? 0 : invert_in_line(total);
  if (stores) {
    const Shift shift(row_max, exponent_factor(problem));
    *item.at<float>(problem.statistics[kBase], head, query) = shift.base;
    *item.at<float>(problem.statistics[kOffset], head, query) =
        kIsFloat32 ? inverse : shift.offset + __log2f(inverse);
  }
  return kHasDropout ? inverse * problem.kept_factor : inverse;
}

/// Reduces over the four threads that share a row.
NUMWEFT_DEVICE float across_row(float x, auto join) {
  x = join(x, __shfl_xor_sync(~0U, x, 1));
  return join(x, __shfl_xor_sync(~0U, x, 2));
}

/// The online softmax of a thread's one or two rows. Scores lie as tensor cores leave them: two of
/// the first row, and then two of the second.
template <int kHalves>
struct Softmax {
  /// A row maximum is raised only once a weight would pass 2 to this power. After the first few
  /// steps that is rare, so the sums are seldom rescaled.
  static constexpr float kSlack = kIsFloat32 ? 0 : 4;

  float row_maxima[2] = {kHidden, kHidden};
  /// The sums of exponentials, over this thread's columns alone.
  float totals[2] = {};
  /// The factors that rescale earlier sums to the latest row maxima.
  float corrections[2] = {1, 1};

  /// Updates the statistics, and turns each score into exp(score - row maximum).
  template <int kCount>
  NUMWEFT_DEVICE void add(float (&scores)[kCount], float factor) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float of_columns[2] = {scores[2 * half], scores[2 * half + 1]};
#pragma unroll
      for (int i = 2; i < kCount / 2; ++i)
        of_columns[i % 2] = fmaxf(of_columns[i % 2], scores[i / 2 * 4 + 2 * half + i % 2]);
      const float highest = across_row(fmaxf(of_columns[0], of_columns[1]),
                                       [](float a, float b) { return fmaxf(a, b); });
      const float fall = (row_maxima[half] - highest) * factor;
      const bool rises = fall < -kSlack;
      if (rises) row_maxima[half] = highest;
      corrections[half] = rises ? quick_exp2(fall) : 1;
      totals[half] *= corrections[half];
    }
    const Shift shifts[2] = {{row_maxima[0], factor}, {row_maxima[1], factor}};
    if (kIsFloat32 || __any_sync(~0U, shifts[0].base != 0 || shifts[1].base != 0)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] -= shifts[i / 2 % 2].base;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int half = i / 2 % 2;
      scores[i] = half < kHalves ? quick_exp2(fmaf(scores[i], factor, shifts[half].offset)) : 0;
      totals[half] += scores[i];
    }
  }

  /// Whether any row of the warp must rescale its sums.
  NUMWEFT_DEVICE bool has_corrections() const {
    return __any_sync(~0U, corrections[0] != 1 || corrections[1] != 1);
  }

  template <int kCount>
  NUMWEFT_DEVICE void rescale(float (&sums)[kCount]) const {
    if (!has_corrections()) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= corrections[i / 2 % kHalves];
  }

  NUMWEFT_DEVICE float row_total(int half) const {
    return across_row(totals[half], [](float a, float b) { return a + b; });
  }
};
