#pragma once

// The passes of flash attention, for either kind of tensor core. An `Engine` brings rows to shared
// memory and multiplies them. Its products may still be running until `finish`.

#include "attention_tile.cuh"

/// Reduces over the four threads that share a row.
NUMWEFT_DEVICE float across_row(float x, auto join) {
  x = join(x, __shfl_xor_sync(~0U, x, 1));
  return join(x, __shfl_xor_sync(~0U, x, 2));
}

/// The online softmax of a thread's two rows.
struct Softmax {
  float row_maxima[2] = {kHidden, kHidden};
  /// The sums of exponentials, over this thread's columns alone.
  float totals[2] = {};
  /// The factors that rescale earlier sums to the latest row maxima.
  float corrections[2];

  /// What to subtract from scores. It is 0 for a query that has seen no key, to avoid NaN.
  NUMWEFT_DEVICE float base(int half) const {
    return row_maxima[half] == kHidden ? 0 : row_maxima[half];
  }

  /// Updates the statistics, and turns each score into exp(score - row maximum).
  NUMWEFT_DEVICE void add(Scores& scores, const AttentionProblem& problem) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = row_maxima[half];
      float highest[2] = {before, before};
#pragma unroll
      for (int i = 0; i < kStep / 4; ++i)
        highest[i % 2] = fmaxf(highest[i % 2], scores[i / 2 * 4 + 2 * half + i % 2]);
      row_maxima[half] =
          across_row(fmaxf(highest[0], highest[1]), [](float a, float b) { return fmaxf(a, b); });
      corrections[half] = shifted_exp(before, base(half), problem);
      totals[half] *= corrections[half];
    }
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i) {
      scores[i] = shifted_exp(scores[i], base(i / 2 % 2), problem);
      totals[i / 2 % 2] += scores[i];
    }
  }
};

NUMWEFT_DEVICE void attend(auto& engine, const AttentionProblem& problem, const Tile& tile) {
  float sums[kValueWidth / 2] = {};
  Scores scores;
  Weights weights;
  Softmax softmax;
  engine.take_resident(tile);
  engine.take_stage(tile, 0);
  engine.in_turn([&] { engine.template start_products<0>(scores); });
  engine.template finish<0>(scores);
  engine.release_stage();
  make_scores(scores, problem, tile, {0, 0});
  softmax.add(scores, problem);
  narrow(weights, scores);
#pragma unroll 1
  for (int step = 1; step < tile.steps; ++step) {
    engine.take_stage(tile, step);
    engine.in_turn([&] {
      engine.template start_products<0>(scores);
      engine.template start_weighted_sums<1>(sums, weights);
    });
    // This step's softmax runs beside the last step's second product.
    engine.template finish<1>(scores);
    make_scores(scores, problem, tile, {0, step * kStep});
    softmax.add(scores, problem);
    engine.template finish<0>(sums);
    engine.release_stage();
#pragma unroll
    for (int i = 0; i < kValueWidth / 2; ++i) sums[i] *= softmax.corrections[i / 2 % 2];
    narrow(weights, scores);
  }
  engine.release_resident();
  engine.take_stage(tile, tile.steps);
  engine.template start_weighted_sums<1>(sums, weights);

  float inverse_sums[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_row(softmax.totals[half], [](float a, float b) { return a + b; });
    inverse_sums[half] = total == 0 ? 0 : invert_in_line(total);
  }
  engine.template finish<0>(sums);
  engine.release_stage();
  store_result<1>(sums, inverse_sums, problem, tile);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = tile.row + row_of(2 * half);
    if (threadIdx.x % 4 != 0 || query >= problem.queries) continue;
    *tile.at<float>(problem.statistics[kRowMax], tile.head, query) = softmax.base(half);
    *tile.at<float>(problem.statistics[kInverseSum], tile.head, query) = inverse_sums[half];
  }
}

/// Every sum has one owner, so the bits are the same in every run. That costs two more products
/// than atomic additions would.
NUMWEFT_DEVICE void attend_backward(auto& engine, const AttentionProblem& problem,
                                    const Tile& tile) {
  float first_sums[kWidth / 2] = {};
  float second_sums[kValueWidth / 2] = {};
  float of_rows[kStatistics][2];
#pragma unroll
  for (int i = 0; i < (kKeysAreResident ? 0 : 2 * kStatistics); ++i) {
    of_rows[i / 2][i % 2] = *tile.at<float>(problem.statistics[i / 2], tile.head,
                                            min(tile.row + row_of(2 * i), problem.queries - 1));
  }
  engine.take_resident(tile);
#pragma unroll 1
  for (int step = 0; step < tile.steps; ++step) {
    Scores scores;
    Scores cotangents;
    Weights weights;
    Weights weighted_cotangents;
    engine.take_stage(tile, step);
    engine.template start_products<0>(scores);
    if constexpr (kMakesFirst) engine.template start_products<1>(cotangents);
    const auto statistic = [&](Statistic which, int i) {
      if (!kKeysAreResident) return of_rows[which][i / 2 % 2];
      return load<2>(engine.statistics() + which * kStep + column_of(i & ~3)).lanes[i % 2];
    };
    const Step place = tile.step(problem, step);
    engine.template finish<kMakesFirst>(scores);
    make_scores(scores, problem, tile, place);
#pragma unroll
    for (int i = 0; i < kStep / 2; ++i)
      scores[i] =
          shifted_exp(scores[i], statistic(kRowMax, i), problem) * statistic(kInverseSum, i);
    if constexpr (kMakesSecond) {
      narrow(weights, scores);
      engine.template start_weighted_sums<1>(second_sums, weights);
    }
    if constexpr (kMakesFirst) {
      engine.template finish<kMakesSecond>(cotangents);
#pragma unroll
      for (int i = 0; i < kStep / 2; ++i)
        cotangents[i] = scores[i] * (cotangents[i] - statistic(kDelta, i));
      narrow(weighted_cotangents, cotangents);
      engine.template start_weighted_sums<0>(first_sums, weighted_cotangents);
      engine.template finish<0>(first_sums);
    }
    if constexpr (kMakesSecond) engine.template finish<0>(second_sums);
    engine.release_stage();
  }
  engine.release_resident();
  if constexpr (kMakesFirst)
    store_result<0>(first_sums, {problem.scale, problem.scale}, problem, tile);
  if constexpr (kMakesSecond) store_result<1>(second_sums, {1, 1}, problem, tile);
}

NUMWEFT_DEVICE void run_pass(auto& engine, const AttentionProblem& problem, const Tile& tile) {
  if constexpr (kIsForward) {
    attend(engine, problem, tile);
  } else {
    attend_backward(engine, problem, tile);
  }
}
