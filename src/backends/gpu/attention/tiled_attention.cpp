// Flash attention with ordinary multiply-adds. Each thread has 4 by 4 scores of a 64 by 64 tile.
// The forward kernel and the three backward ones are all made of two steps: the dot products of two
// sets of rows, and the sum of a third set weighted by the tile.

#include "backends/gpu/attention/attention_skeleton.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

using Rows = AttentionSkeleton::Rows;
/// A thread's elements, row by row.
using Patch = std::vector<Values>;
using Sums = std::vector<ir::Variables>;

/// The padding spreads transposing stores over the banks.
constexpr int kPitch = kBand + kRun;

class TiledKernel {
 public:
  explicit TiledKernel(const AttentionForm& form)
      : skeleton_(form),
        builder_(skeleton_.builder),
        bands_(form.launch.bands()),
        y_(builder_.thread() / kSide),
        x_(builder_.thread() & (kSide - 1)),
        first_row_(skeleton_.row_tile * kBand),
        first_column_(skeleton_.column_tile * (kMostBands * kBand)),
        left_(builder_.shared(skeleton_.work, kSide * kPitch)),
        right_(builder_.shared(skeleton_.work, kSide * kPitch * bands_)),
        sums_(new_sums(kRun * bands_)) {}

  ir::Kernel build() {
    if (skeleton_.launch.condition != nullptr) {
      builder_.when(builder_.read_buffer(int32).load(builder_.constant(int32, 0)) != 0,
                    [&] { compute_tile(); });
    } else {
      compute_tile();
    }
    return builder_.finish(skeleton_.launch.is_forward() ? "attention" : "attention_backward");
  }

 private:
  using enum AttentionForm::Role;

  void compute_tile() {
    const AttentionLaunch& launch = skeleton_.launch;
    launch.is_forward()         ? attend()
    : launch.has_rows_of_keys() ? sum_over_queries()
                                : sum_over_keys();
    for (int i = 0; i < kRun; ++i) {
      for (int j = 0; j < kRun * bands_; ++j)
        skeleton_.store(skeleton_.head, row(i),
                        along(first_column_, x_, j / kRun * kBand + j % kRun), sums_[i][j].get());
    }
  }

  Value along(Value first, Value thread, int i) const {
    return first + skeleton_.index(thread * kRun + i);
  }
  Value row(int i) const { return along(first_row_, y_, i); }

  Sums new_sums(int columns) {
    Sums sums(kRun);
    for (ir::Variables& line : sums)
      line = ir::make_variables(Values(columns, builder_.constant(skeleton_.work, 0)));
    return sums;
  }

  Values load_shared(const ir::Memory& memory, Value start) const {
    const int width = std::min(kRun, kVectorBytes / itemsize(skeleton_.work));
    Values run;
    for (int first = 0; first < kRun; first += width) {
      for (const Value value : memory.load(start + first, width)) run.push_back(value);
    }
    return run;
  }

  /// Waits for the readers of the last step, lets `stage` fill shared memory, and adds its outer
  /// products.
  void step(const Sums& sums, FunctionRef<void()> stage) {
    builder_.barrier();
    stage();
    builder_.barrier();
    const int bands = static_cast<int>(sums[0].size()) / kRun;
    const auto accumulate = [&](Value k) {
      const Values left = load_shared(left_, k * kPitch + y_ * kRun);
      for (int band = 0; band < bands; ++band) {
        const Values right = load_shared(right_, (k + band * kSide) * kPitch + x_ * kRun);
        for (int i = 0; i < kRun * kRun; ++i) {
          const ir::Variable& sum = sums[i / kRun][band * kRun + i % kRun];
          sum.set(ir::fma(left[i / kRun], right[i % kRun], sum.get()));
        }
      }
    };
    builder_.loop(0, builder_.constant(int32, kSide), 1, accumulate,
                  /*unroll=*/skeleton_.hardware.is_software ? 1 : kSide);
  }

  /// The dot products of this group's rows of `own` with the rows of `other` from `first` on.
  Patch products(const Rows& own, const Rows& other, Value first) {
    const Sums sums = new_sums(kRun);
    const Value line = builder_.thread() / kRun;
    const Value depth = (builder_.thread() & (kRun - 1)) * kRun;
    builder_.loop(0, own.width, kSide, [&](Value start) {
      const Value column = start + skeleton_.index(depth);
      const Values left = skeleton_.load_run(own, first_row_ + skeleton_.index(line), column);
      const Values right = skeleton_.load_run(other, first + skeleton_.index(line), column);
      step(sums, [&] {
        for (int i = 0; i < kRun; ++i) {
          left_.store((depth + i) * kPitch + line, left[i]);
          right_.store((depth + i) * kPitch + line, right[i]);
        }
      });
    });
    Patch patch;
    for (const ir::Variables& line_of_sums : sums) patch.push_back(ir::get(line_of_sums));
    return patch;
  }

  /// Adds the tile times the rows from `first` on. A step takes one column of each thread's patch.
  void add_weighted(const Patch& weights, const Rows& rows, Value first) {
    builder_.loop(0, builder_.constant(int32, kRun), 1, [&](Value j) {
      Patch runs;
      for (int band = 0; band < bands_; ++band)
        runs.push_back(skeleton_.load_run(rows, along(first, y_, 0) + skeleton_.index(j),
                                          along(first_column_, x_, band * kBand)));
      step(sums_, [&] {
        for (int i = 0; i < kRun; ++i) {
          Value weight = weights[i][0];
          for (int other = 1; other < kRun; ++other)
            weight = ir::select(j == other, weights[i][other], weight);
          left_.store(x_ * kPitch + y_ * kRun + i, weight);
          for (int band = 0; band < bands_; ++band)
            right_.store((y_ + band * kSide) * kPitch + x_ * kRun + i, runs[band][i]);
        }
      });
    });
  }

  void attend() {
    const Team team(builder_, kSide, skeleton_.hardware.subgroup);
    const Value key_head = skeleton_.head / skeleton_.gqa_group_size;
    const auto [begin, end] = skeleton_.key_range(first_row_, kBand);
    const ir::Variables row_maxima =
        ir::make_variables(Values(kRun, builder_.constant(skeleton_.work, attention::kHidden)));
    const ir::Variables totals =
        ir::make_variables(Values(kRun, builder_.constant(skeleton_.work, 0)));
    builder_.loop(begin, end, kBand, [&, end = end](Value first) {
      Patch scores = products(skeleton_.of_queries(kQ, skeleton_.head),
                              skeleton_.of_keys(kK, key_head, end), first);
      Values highest = ir::get(row_maxima);
      for (int i = 0; i < kRun; ++i) {
        for (int j = 0; j < kRun; ++j) {
          scores[i][j] =
              skeleton_.score(scores[i][j], skeleton_.head, row(i), along(first, x_, j), end);
          highest[i] = ir::maximum(highest[i], scores[i][j]);
        }
      }
      highest = team.total(highest, &maximum_each);
      for (int i = 0; i < kRun; ++i) {
        scores[i] = add_scores(scores[i], highest[i], row_maxima[i], totals[i], sums_[i]);
        for (int j = 0; j < kRun; ++j)
          scores[i][j] =
              skeleton_.dropout(skeleton_.head, row(i), along(first, x_, j))(scores[i][j]);
      }
      add_weighted(scores, skeleton_.of_keys(kV, key_head, end), first);
    });
    const Values total = team.total(ir::get(totals), &add_each);
    for (int i = 0; i < kRun; ++i) {
      const Value inverse = attention::inverse(total[i]);
      for (const ir::Variable& sum : sums_[i]) sum.set(sum.get() * inverse);
      builder_.when(x_ == 0, [&] {
        skeleton_.store_statistics(skeleton_.head, row(i), row_maxima[i].get(), inverse);
      });
    }
  }

  /// The tile that the target's sum is weighted by: the weights, or the cotangents of the products.
  Patch recomputed(Value head, Value first) {
    const bool by_keys = skeleton_.launch.has_rows_of_keys();
    const auto multiplied = [&](AttentionForm::Role of_queries, AttentionForm::Role of_keys) {
      const Rows queries = skeleton_.of_queries(of_queries, head);
      const Rows keys =
          skeleton_.of_keys(of_keys, head / skeleton_.gqa_group_size, skeleton_.key_length);
      return by_keys ? products(keys, queries, first) : products(queries, keys, first);
    };
    Patch tile = multiplied(kQ, kK);
    const bool weights_alone = skeleton_.launch.target == AttentionTarget::kValueGradient;
    const Patch cotangents = weights_alone ? Patch() : multiplied(kCotangent, kV);
    for (int n = 0; n < kRun; ++n) {
      const Value query = by_keys ? along(first, x_, n) : row(n);
      const Value row_max = skeleton_.load_statistic(kRowMaxima, head, query);
      const Value inverse = skeleton_.load_statistic(kInverseSums, head, query);
      const Value delta = skeleton_.load_statistic(kDeltas, head, query);
      for (int m = 0; m < kRun; ++m) {
        const auto [i, j] = by_keys ? std::pair(m, n) : std::pair(n, m);
        const Value key = by_keys ? row(m) : along(first, x_, m);
        const Value weight =
            attention::shifted_exp(
                skeleton_.score(tile[i][j], head, query, key, skeleton_.key_length), row_max) *
            inverse;
        const attention::Dropout dropout = skeleton_.dropout(head, query, key);
        tile[i][j] = weights_alone
                         ? dropout(weight)
                         : attention::product_cotangent(tile[i][j], skeleton_.scaling, weight,
                                                        dropout(cotangents[i][j]), delta);
      }
    }
    return tile;
  }

  void sum_over_keys() {
    const auto [begin, end] = skeleton_.key_range(first_row_, kBand);
    builder_.loop(begin, end, kBand, [&](Value first) {
      add_weighted(
          recomputed(skeleton_.head, first),
          skeleton_.of_keys(kK, skeleton_.head / skeleton_.gqa_group_size, skeleton_.key_length),
          first);
    });
  }

  void sum_over_queries() {
    const std::pair range = skeleton_.query_range(first_row_, kBand);
    const auto role = skeleton_.launch.target == AttentionTarget::kKeyGradient ? kQ : kCotangent;
    builder_.loop(skeleton_.head * skeleton_.gqa_group_size,
                  (skeleton_.head + 1) * skeleton_.gqa_group_size, 1, [&](Value head) {
                    builder_.loop(range.first, range.second, kBand, [&](Value first) {
                      add_weighted(recomputed(head, first), skeleton_.of_queries(role, head),
                                   first);
                    });
                  });
  }

  AttentionSkeleton skeleton_;
  KernelBuilder& builder_;
  int bands_;
  Value y_;
  Value x_;
  Value first_row_;
  Value first_column_;
  /// The operands of a step. In both, the 16 values of the summed index are the slow dimension.
  ir::Memory left_;
  ir::Memory right_;
  Sums sums_;
};

}  // namespace

ir::Kernel build_tiled_attention(const AttentionForm& form) { return TiledKernel(form).build(); }

}  // namespace numweft::gpu
