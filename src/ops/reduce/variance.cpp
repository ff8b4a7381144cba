// The variance and the standard deviation. Neither method below takes mean(x²) - mean(x)², which
// would suffer cancellation.

#include <cmath>

#include "base/memo_table.h"
#include "core/backend.h"
#include "core/recording.h"
#include "core/transform.h"
#include "ir/rough_reciprocal.h"
#include "numweft/reductions.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/reduce/reduce_operation.h"
#include "primitives/reduce.h"

namespace numweft {
namespace {

using ir::select;
using ir::Value;
using ir::Values;

/// What is asked for, and the dtypes that it is found in.
struct Spread {
  bool takes_root;
  DType input;
  DType floating;
  DType work = compute_dtype(floating);

  std::string_view name() const { return takes_root ? "std" : "var"; }
  MemoKey key() const { return MemoKey(takes_root, input, floating); }

  Values finish(Value squares, Value divisor) const {
    const Value variance = squares / divisor;
    // The inner select makes the derivative at a variance of 0 be 0, and not NaN.
    const Value root = select(variance == 0, 0, ir::sqrt(select(variance == 0, 1, variance)));
    return {ir::cast(takes_root ? root : variance, real_dtype(floating))};
  }
};

/// The second of two passes, which sums the squares of the gaps from the mean.
ir::Reduction second_pass(const Spread& spread) {
  const DType work = spread.work;
  const bool centers_exactly = loses_integers(spread.input, work);
  const auto start = [&](const Values& v) {
    const Value gap =
        centers_exactly ? integer_difference(v[0], v[1], work) - v[2] : ir::cast(v[0], work) - v[1];
    return Values{is_complex(work) ? ir::real(gap) * ir::real(gap) + ir::imag(gap) * ir::imag(gap)
                                   : gap * gap};
  };
  const std::vector<DType> inputs = centers_exactly ? std::vector{spread.input, spread.input, work}
                                                    : std::vector{spread.input, work};
  return sum_reduction(
      ir::make_formula(spread.name(), inputs, start),
      ir::make_formula(spread.name(), std::vector(2, real_dtype(work)),
                       [&](const Values& v) { return spread.finish(v[0], v[1]); }));
}

// One pass is Welford's update within a run, and that of Chan, Golub and LeVeque between runs. The
// accumulator is a count, the first element, the mean's gap from that, and the sum of squares. A
// mean that was held as one number would lose the digits that data far from zero differs in.

/// The first element and the gap are divided by this, so that no difference overflows.
constexpr double kShrink = 4;

Values add_element(const Values& v) {
  const Value x = ir::cast(v[4], v[0].type()) * (1 / kShrink);
  const Value count = v[0] + 1;
  const Value first = select(v[0] == 0, x, v[1]);
  const Value gap = x - first;
  const Value surprise = gap - v[2];
  const Value mean = ir::fma(surprise, ir::rough_reciprocal(count), v[2]);
  return {count, first, mean, ir::fma(surprise * (kShrink * kShrink), gap - mean, v[3])};
}

Values join_runs(const Values& v) {
  const Value count = v[0] + v[4];
  const Value share = v[4] * ir::rough_reciprocal(select(count == 0, 1, count));
  const Value first = select(v[0] == 0, v[5], v[1]);
  const Value gap = select(v[4] == 0, 0, (v[5] - first) + (v[6] - v[2]));
  return {count, first, select(v[0] == 0, v[6], ir::fma(gap, share, v[2])),
          ir::fma(gap * (v[0] * share) * gap, kShrink * kShrink, v[3] + v[7])};
}

struct OnePass {
  ir::Reduction reduction;
  RunFold run;
};

OnePass one_pass(const Spread& spread) {
  const auto formula = [&](int accumulators, std::optional<DType> last, ir::FormulaBody body) {
    std::vector inputs(4 * accumulators, spread.work);
    if (last) inputs.push_back(*last);
    return ir::make_formula(spread.name(), inputs, body);
  };
  const auto start = [&](const Values& v) {
    Values state(4, ir::like(ir::cast(v[0], spread.work), 0));
    state.push_back(v[0]);
    return add_element(state);
  };
  return {
      {formula(0, spread.input, start),
       formula(2, {}, &join_runs),
       {0, 0, 0, 0},
       formula(1, spread.work, [&](const Values& v) { return spread.finish(v[3], v[4]); })},
      {formula(1, spread.input, &add_element), formula(1, {}, [](const Values& v) { return v; })}};
}

/// A GPU has the arithmetic to spare for one pass. Two plain sums are what can be differentiated,
/// and what `compile` fuses with the work around them.
bool suits_one_pass(const Tensor& x) {
  return capabilities_of(x).queues_work && is_real_float(x.dtype()) &&
         innermost_transform({&x, 1}) == nullptr && Tracer::active() == nullptr;
}

Tensor spread_of(const Tensor& x, bool takes_root, const VarianceOptions& options) {
  static MemoTable<OnePass> single_passes;
  static MemoTable<ir::Reduction> second_passes;
  const Spread spread{takes_root, x.dtype(), statistic_dtype(x.dtype(), x.device())};
  const std::string_view name = spread.name();
  const uint32_t axes = axis_mask(name, options.axis, x.ndim());
  const auto count = static_cast<double>(reduced_count(x.shape(), axes));
  const double divisor = count > options.correction && count > 0 ? count - options.correction : NAN;
  ReduceAttributes attributes{nullptr, axes, options.keepdims,
                              encode(name, divisor, real_dtype(spread.work))};
  if (suits_one_pass(x)) {
    const OnePass& pass = single_passes.get(spread.key(), [&] { return one_pass(spread); });
    attributes.reduction = &pass.reduction;
    attributes.run_fold = &pass.run;
    return apply_reduce(name, {&x, 1}, attributes);
  }
  attributes.reduction = &second_passes.get(spread.key(), [&] { return second_pass(spread); });
  if (!loses_integers(x.dtype(), spread.work))
    return apply_reduce(name, {{x, mean_in(spread.work, x, {options.axis, true})}}, attributes);
  const auto [whole, fraction] = exact_mean(x, {options.axis, true});
  return apply_reduce(name, {{x, whole, fraction}}, attributes);
}

}  // namespace

Tensor var(const Tensor& x, const VarianceOptions& options) { return spread_of(x, false, options); }
Tensor std_(const Tensor& x, const VarianceOptions& options) { return spread_of(x, true, options); }

}  // namespace numweft
