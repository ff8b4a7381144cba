#pragma once

// The passes of flash attention, for either kind of tensor core. An `Engine` brings rows to shared
// memory and multiplies them. Its products may still be running until `finish`.

#include "attention_tile.cuh"

/// Adds one step's weighted sum of streamed rows to `sums`. Tensor cores truncate as they add, so a
/// float32 step is summed apart, and then promoted by ordinary additions.
template <int kWhich>
struct WeightedSum {
  float (&sums)[width_of(kWhich) / 2];
  float of_step[width_of(kWhich) / 2];

  NUMWEFT_DEVICE explicit WeightedSum(float (&totals)[width_of(kWhich) / 2]) : sums(totals) {}

  NUMWEFT_DEVICE void start(auto& engine, Weights& weights) {
    engine.template start_weighted_sums<kWhich>(kIsFloat32 ? of_step : sums, weights);
  }
  NUMWEFT_DEVICE void finish(auto& engine) {
    engine.template finish<0>(kIsFloat32 ? of_step : sums);
#pragma unroll
    for (int i = 0; i < (kIsFloat32 ? width_of(kWhich) / 2 : 0); ++i) sums[i] += of_step[i];
  }
};

/// Where registers allow, a step's mask is on its way from memory while its products run.
constexpr bool kLoadsMaskEarly =
    !kIsFloat32 && kMakesFirst * kWidth + kMakesSecond * kValueWidth <= 128;

NUMWEFT_DEVICE void attend(auto& engine, const AttentionProblem& problem, const Tile& tile) {
  float sums[kValueWidth / 2] = {};
  Weights weights;
  Softmax<2> softmax;
  Step place = tile.first_step(problem);
  MaskElements mask;
  // If this captured the engine, NVRTC 12.0 would put it in local memory, and serialise wgmma.
  const auto exponentiate = [&](Scores& scores) {
    if (!kLoadsMaskEarly) mask.load(problem, tile, place);
#pragma unroll
    for (float& score : scores) score = score_of(problem, score);
    mask_scores(scores, mask, problem, tile, place);
    softmax.add(scores, exponent_factor(problem));
    drop(scores, 1, problem, tile, place);
    place = tile.after(place);
  };
  {
    Scores scores;
    if (kLoadsMaskEarly) mask.load(problem, tile, place);
    engine.take_resident(tile);
    engine.take_stage(tile, 0);
    engine.in_turn([&] { engine.template start_products<0>(scores); });
    engine.template finish<0>(scores);
    engine.release_stage();
    if constexpr (kIsScaled) engine.join_products(scores);
    exponentiate(scores);
    narrow(weights, scores);
  }
#pragma unroll 1
  for (int step = 1; step < tile.steps; ++step) {
    Scores scores;
    WeightedSum<1> values(sums);
    if (kLoadsMaskEarly) mask.load(problem, tile, place);
    engine.take_stage(tile, step);
    engine.in_turn([&] {
      engine.template start_products<0>(scores);
      values.start(engine, weights);
    });
    // This step's softmax runs beside the last step's second product.
    engine.template finish<1>(scores);
    if constexpr (kIsScaled) engine.join_products(scores);
    exponentiate(scores);
    engine.compute_now(scores);
    values.finish(engine);
    engine.release_stage();
    softmax.rescale(sums);
    narrow(weights, scores);
  }
  engine.release_resident();
  engine.take_stage(tile, tile.steps);
  WeightedSum<1> values(sums);
  values.start(engine, weights);

  float factors[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = tile.row + row_of(2 * half);
    factors[half] =
        finish_row(problem, tile, tile.head, query, softmax.row_maxima[half],
                   softmax.row_total(half), threadIdx.x % 4 == 0 && query < problem.queries.value);
  }
  values.finish(engine);
  engine.release_stage();
  if constexpr (kIsScaled) {
    // Multiplied together first, the two factors might leave the range of normal numbers.
#pragma unroll
    for (int i = 0; i < kValueWidth / 2; ++i) sums[i] *= factors[i / 2 % 2] / kWeightScale;
    factors[0] = factors[1] = problem.verdict_on_values->unscale;
  }
  engine.template store<1>(sums, factors, problem, tile);
}

/// The statistics of the query of each of a thread's scores. Those of resident queries are in
/// registers, and those of streamed ones in their stage.
struct Statistics {
  float of_rows[kStatistics][2];
  const float* of_columns;

  NUMWEFT_DEVICE Statistics(const AttentionProblem& problem, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < (kKeysAreResident ? 0 : 2 * kStatistics); ++i) {
      of_rows[i / 2][i % 2] =
          *tile.at<float>(problem.statistics[i / 2], tile.head,
                          min(tile.row + row_of(2 * i), problem.queries.value - 1));
    }
  }

  NUMWEFT_DEVICE float operator()(Statistic which, int i) const {
    if (!kKeysAreResident) return of_rows[which][i / 2 % 2];
    return load<2>(of_columns + which * kStep + column_of(i & ~3)).lanes[i % 2];
  }

  /// Whether any query of this warp has a base to subtract.
  NUMWEFT_DEVICE bool has_bases() const {
    bool found = !kKeysAreResident && (of_rows[kBase][0] != 0 || of_rows[kBase][1] != 0);
#pragma unroll
    for (int i = 0; i < (kKeysAreResident ? kStep : 0); i += 32)
      found |= of_columns[kBase * kStep + min(i + threadIdx.x % 32, kStep - 1)] != 0;
    return __any_sync(~0U, found);
  }

  /// Turns scores into their weights.
  NUMWEFT_DEVICE void weigh(Scores& scores, float factor, bool subtracts) const {
    if (subtracts) {
#pragma unroll
      for (int i = 0; i < kStep / 2; ++i) scores[i] -= (*this)(kBase, i);
    }
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i) {
      const float second = (*this)(kOffset, i);
      scores[i] = kIsFloat32 ? quick_exp2(scores[i] * factor) * second
                             : quick_exp2(fmaf(scores[i], factor, second));
    }
  }
};

/// Every sum has one owner, so the bits are the same in every run. That costs two more products
/// than atomic additions would.
NUMWEFT_DEVICE void attend_backward(auto& engine, const AttentionProblem& problem,
                                    const Tile& tile) {
  // A soft cap and dropout need a score and its cotangent together. Without them, each of the two
  // is worked on while a product runs.
  constexpr bool kIsInOnePass = kMakesFirst && (kHasSoftcap || kHasDropout);
  float first_sums[kWidth / 2] = {};
  float second_sums[kValueWidth / 2] = {};
  Statistics statistics(problem, tile);
  Step place = tile.first_step(problem);
  engine.take_resident(tile);
#pragma unroll 1
  for (int step = 0; step < tile.steps; ++step, place = tile.after(place)) {
    Scores scores;
    Scores cotangents;
    Weights weights;
    Weights weighted_cotangents;
    WeightedSum<0> first(first_sums);
    WeightedSum<1> second(second_sums);
    MaskElements mask;
    if (kLoadsMaskEarly) mask.load(problem, tile, place);
    engine.take_stage(tile, step);
    engine.in_turn([&] {
      engine.template start_products<0>(scores);
      if constexpr (kMakesFirst) engine.template start_products<1>(cotangents);
    });
    statistics.of_columns = engine.statistics();
    const bool has_bases = kIsFloat32 || statistics.has_bases();
    engine.template finish<kMakesFirst>(scores);
    if constexpr (kIsInOnePass) {
      engine.template finish<0>(cotangents);
      drop(cotangents, problem.kept_factor, problem, tile, place);
    }
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i) {
      if constexpr (kIsInOnePass) cotangents[i] -= statistics(kDelta, i);
      if constexpr (kIsInOnePass && kHasSoftcap) {
        const float share = capped_share(problem, scores[i]);
        cotangents[i] *= fmaf(-share, share, 1);
      }
      scores[i] = score_of(problem, scores[i]);
    }
    if (!kLoadsMaskEarly) mask.load(problem, tile, place);
    mask_scores(scores, mask, problem, tile, place);
    statistics.weigh(scores, exponent_factor(problem), has_bases);
#pragma unroll
    for (int i = 0; i < (kIsInOnePass ? kStep / 2 : 0); ++i) cotangents[i] *= scores[i];
    if constexpr (kMakesSecond) {
      drop(scores, 1, problem, tile, place);
      narrow(weights, scores);
      second.start(engine, weights);
    }
    if constexpr (kMakesFirst) {
      if constexpr (!kIsInOnePass) {
        if constexpr (!kMakesSecond) engine.compute_now(scores);
        engine.template finish<kMakesSecond>(cotangents);
#pragma unroll
        for (int i = 0; i < kStep / 2; ++i)
          cotangents[i] = scores[i] * (cotangents[i] - statistics(kDelta, i));
      }
      narrow(weighted_cotangents, cotangents);
      first.start(engine, weighted_cotangents);
      first.finish(engine);
    }
    if constexpr (kMakesSecond) second.finish(engine);
    engine.release_stage();
  }
  engine.release_resident();
  const float kept = kHasDropout ? problem.kept_factor : 1;
  if constexpr (kMakesFirst)
    engine.template store<0>(first_sums, {problem.scale, problem.scale}, problem, tile);
  if constexpr (kMakesSecond) engine.template store<1>(second_sums, {kept, kept}, problem, tile);
}

NUMWEFT_DEVICE void run_pass(auto& engine, const AttentionProblem& problem, const Tile& tile) {
  if constexpr (kIsForward) {
    attend(engine, problem, tile);
  } else {
    attend_backward(engine, problem, tile);
  }
}

// The keys' gradient is launched just after the queries', and reads nothing that it writes. So it
// runs beside that kernel, and waits for it only at its own end, on behalf of later kernels.

NUMWEFT_DEVICE void begin_pass() {
  if constexpr (kKeysAreResident) {
    __threadfence();
  } else {
    wait_for_earlier_kernels();
  }
  let_next_kernel_start();
}

NUMWEFT_DEVICE void end_pass() {
  if constexpr (kKeysAreResident) wait_for_earlier_kernels();
}
