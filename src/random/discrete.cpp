// The distributions of integers, and draws from arrays.

#include "ir/double_double.h"
#include "numweft/autograd.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "numweft/sorting.h"
#include "ops/checks.h"
#include "ops/rule_helpers.h"
#include "ops/sort/sort_operation.h"
#include "random/draws.h"

namespace numweft::random {
namespace {

using enum Range;
using ir::DoubleDouble;
using ir::select;
using special::formulas::always;

/// The limit for rejection sampling, in which each attempt fails with probability at most a half.
constexpr int kMostAttempts = 128;
/// Below this mean, a count is found by adding up probabilities.
constexpr double kSmallMean = 10;
constexpr std::string_view kProbabilityRule = "p must be from 0 to 1";

Value joined(Value high, Value low) { return ir::cast(high, uint64) << 32 | ir::cast(low, uint64); }

Value sample_integer(const Stream& stream, const Values& ends) {
  const Value low = ir::cast(ends[0], uint64);
  const Value span = ir::cast(ends[1], uint64) - low;
  Value mask = span;
  for (int shift = 1; shift < 64; shift *= 2) mask = mask | mask >> shift;
  const auto found = ir::repeat({always(low), span, stream.first_attempt()}, kMostAttempts,
                                [&](Value /*going*/, Value /*last*/, Value attempt) {
                                  const Words words = stream.block(attempt, 0);
                                  const Value first = joined(words[0], words[1]) & mask;
                                  const Value drawn = select(first <= span, first,
                                                             joined(words[2], words[3]) & mask);
                                  return Values{drawn > span, drawn, attempt + 1};
                                });
  return ir::cast(low + found[1], ends[0].type());
}

/// 1 less the element's first uniform number, with all its digits where that is close to 1.
Value uniform_complement(const Stream& stream, DType dtype) {
  Words words = stream.block(0);
  for (Value& word : words) word = word ^ 0xFFFFFFFFU;
  return open_uniform(words, 0, dtype);
}

/// The parameter that `as_double_double` has put at the end of `given`, from position `first` on.
DoubleDouble precise_parameter(const Values& given, size_t first) {
  return first + 1 < given.size() ? DoubleDouble{given[first], given[first + 1]}
                                  : DoubleDouble::of(given[first]);
}

/// The smaller of p and 1 - p.
DoubleDouble rarer_of(const DoubleDouble& p) {
  return select(p.high > 0.5, ir::two_sum(1 - p.high, -p.low), p);
}

/// Inversion by sequential search: the first count at which the probabilities add up to a uniform
/// number. `ratio(k)` is P(k + 1) / P(k). It tracks the remaining probability, which keeps rare
/// events accurate.
Value by_inversion(const Stream& stream, Value needed, Value log_of_zero,
                   FunctionRef<Value(Value)> ratio) {
  const Value u = uniform_complement(stream, log_of_zero.type());
  const Value of_any = -ir::expm1(log_of_zero);
  // Rounding may keep the remainder above u for ever, so the search also stops when terms become
  // negligible.
  const Value negligible = of_any * (finfo(u.type()).eps / 2);
  return ir::repeat({needed & (u < of_any), ir::like(u, 0), ir::exp(log_of_zero), of_any},
                    kMostAttempts, [&](Value /*going*/, Value k, Value term, Value left) {
                      const Value next = term * ratio(k);
                      return Values{(u < left - next) & (next > negligible),
                                    select(next > 0, k + 1, k), next, left - next};
                    })[1];
}

Value sample_bernoulli(const Stream& stream, const Values& given) {
  const DoubleDouble p = precise_parameter(given, 0);
  const DType dtype = p.high.type();
  return select(p.high > 0.5, uniform_complement(stream, dtype) >= rarer_of(p).high,
                open_uniform(stream.block(0), 0, dtype) < p.high);
}

/// The logarithm of the probability of `k`, which is `excess` above the mean.
Value log_poisson(Value k, Value mean, Value excess) {
  return select(k < 0.5, -mean,
                -special::formulas::deviance(k, mean, excess) -
                    special::formulas::stirling_error(k) -
                    ir::log(k * (2 * std::numbers::pi)) * 0.5);
}

/// The constants of Hörmann's transformed rejection (1993).
struct Hat {
  Value a;
  Value b;
  Value center;
  Value height;
};

/// Transformed rejection. It returns the count's offset from the integer part of the mean, which
/// stays exact when the mean is large.
Value by_rejection(const Stream& stream, Value needed, const Hat& hat,
                   FunctionRef<Value(Value offset)> log_probability) {
  return ir::repeat({needed, ir::like(hat.a, 0), stream.first_attempt()}, kMostAttempts,
                    [&](Value /*going*/, Value /*last*/, Value attempt) {
                      const Words words = stream.block(attempt, 1);
                      const Value u = open_uniform(words, 0, hat.a.type()) - 0.5;
                      const Value margin = 0.5 - ir::abs(u);
                      const Value offset = ir::floor((2 * hat.a / margin + hat.b) * u + hat.center);
                      const Value level = ir::log(open_uniform(words, 1, u.type()) * hat.height /
                                                  (hat.a / (margin * margin) + hat.b));
                      return Values{!(level < log_probability(offset)), offset, attempt + 1};
                    })[1];
}

Value sample_poisson(const Stream& stream, const Values& p) {
  const Value mean = p[0];
  const Value whole = ir::floor(mean);
  const Value fraction = (mean - whole) + precise_parameter(p, 0).low;
  const Value b = 0.931 + 2.53 * ir::sqrt(mean);
  const Value offset = by_rejection(
      stream, mean >= kSmallMean,
      {0.02483 * b - 0.059, b, fraction + 0.43, 1.1239 + 1.1328 / (b - 3.4)}, [&](Value k) {
        return select(whole + k < 0, -INFINITY, log_poisson(whole + k, mean, k - fraction));
      });
  const Value few =
      by_inversion(stream, mean < kSmallMean, -mean, [&](Value k) { return mean / (k + 1); });
  return select(mean < kSmallMean, ir::cast(few, int64),
                ir::cast(whole, int64) + ir::cast(offset, int64));
}

/// The trials are int64.
Value sample_binomial(const Stream& stream, const Values& given) {
  const Value n = ir::cast(given[0], given[1].type());
  const DoubleDouble trials{n, ir::cast(given[0] - ir::cast(n, int64), n.type())};
  const DoubleDouble precise_p = rarer_of(precise_parameter(given, 1));
  const DoubleDouble precise_mean = trials * precise_p;
  const Value p = precise_p.high;
  const Value mean = precise_mean.high;
  const Value whole = ir::floor(mean);
  const Value fraction = (mean - whole) + precise_mean.low;
  const Value deviation = ir::sqrt(mean * (1 - p));
  const Value b = 1.15 + 2.53 * deviation;
  // Up to a constant factor, a binomial probability is the product of two Poisson probabilities.
  const auto log_weight = [&](Value k) {
    const Value excess = k - fraction;
    return log_poisson(whole + k, mean, excess) + log_poisson(n - whole - k, n - mean, -excess);
  };
  const Value at_mode = log_weight(ir::floor(fraction + p));
  const Value offset = by_rejection(
      stream, mean >= kSmallMean,
      {0.0248 * b + 0.01 * p - 0.0873, b, fraction + 0.5, (2.83 + 5.1 / b) * deviation},
      [&](Value k) {
        return select((whole + k < 0) | (whole + k > n), -INFINITY, log_weight(k) - at_mode);
      });
  const Value few = by_inversion(stream, mean < kSmallMean, n * ir::log1p(-p),
                                 [&](Value k) { return (n - k) / (k + 1) * (p / (1 - p)); });
  const Value rarer = select(mean < kSmallMean, ir::cast(few, int64),
                             ir::cast(whole, int64) + ir::cast(offset, int64));
  return select(given[1] > 0.5, given[0] - rarer, rarer);
}

/// The Gumbel-max trick: with this noise added, each log-weight is the largest with a probability
/// proportional to its weight.
Value with_gumbel_noise(const Stream& stream, const Values& p) {
  return p[0] - ir::log(-ir::log1p(-open_uniform(stream.block(0), 0, p[0].type())));
}

Tensor as_integers(std::string_view name, const Operand& x, DType dtype, Device device) {
  if (x.tensor() == nullptr ? x.scalar().kind() > Scalar::Kind::kInteger
                            : is_floating(x.tensor()->dtype()))
    fail<TypeError>("{}: takes integers, not floats", name);
  if (x.tensor() == nullptr) return full({}, x.scalar(), {dtype, device});
  const Tensor& given = *x.tensor();
  require_device(name, given, device);
  const Tensor result = converted(given, dtype);
  if ((given.dtype() == uint64) == (dtype == uint64)) return result;
  return checked_copy(name, result, converted(given, int64) >= 0,
                      "an integer does not fit the dtype");
}

/// A checked parameter in the device's widest float. If that is float32, a second array may hold
/// the low part of a double-double, and the parameter may be a float64 array on another device.
Tensors as_double_double(std::string_view name, Device device, const Parameter& parameter) {
  const DType widest = widest_float(device);
  const Tensor* const x = parameter.value.tensor();
  if (widest == float32 && x != nullptr && x->dtype() == float64) {
    const Tensor exact = Draw(name, x->device(), {parameter}, {}, {float64}).parameters[0];
    const Tensor high = converted(exact, float32);
    return {high.to_device(device), converted(exact - high, float32).to_device(device)};
  }
  const Tensor high = Draw(name, device, {parameter}, {}, {widest}).parameters[0];
  if (widest == float64 || (x != nullptr && !is_integer(x->dtype()))) return {high};
  if (x != nullptr)
    return {high, converted(converted(*x, int64) - converted(high, int64), float32)};
  const double number = parameter.value.scalar().real();
  return {high, full({}, number - static_cast<float>(number), {float32, device})};
}

Tensor as_trials(std::string_view name, const Operand& n, Device device) {
  const Tensor trials = as_integers(name, n, int64, device);
  return checked_copy(name, trials, trials >= 0, "n must be 0 or more");
}

Tensor as_probabilities(std::string_view name, const Tensor& p, Device device,
                        std::string_view rule) {
  if (p.ndim() == 0 || p.shape().back() == 0)
    fail<ValueError>("{}: probabilities of shape {} have no outcomes", name, p.shape());
  const Tensor x = Draw(name, device, {{p}}, {}, {widest_float(device)}).parameters[0];
  const double slack =
      std::sqrt(std::max(finfo(x.dtype()).eps, is_floating(p.dtype()) ? finfo(p.dtype()).eps : 0));
  return checked_copy(name, stop_gradient(x), (x >= 0) & (abs(x.sum(-1, true) - 1) <= slack), rule);
}

Dims outcomes_shape(std::string_view name, const Dims& batch, const Size& size, int64_t outcomes) {
  Dims shape = drawn_shape(name, batch, size);
  shape.push_back(outcomes);
  check_shape(name, shape, int64);
  return shape;
}

Dims batch_of(const Tensor& p) { return p.shape().slice(0, p.ndim() - 1); }

/// For each level, the first position in its row of `sums` that is not below it, or else the last.
/// `starts` has the place of each row in the flattened array.
Tensor bisected(const Tensor& sums, const Tensor& starts, const Tensor& levels) {
  const int64_t last = sums.shape().back() - 1;
  if (sums.ndim() == 1) return minimum(searchsorted(sums, levels), last);
  Tensor found = zeros(levels.shape(), same_kind(starts));
  for (int64_t step = power_of_two_above(last + 1) / 2; step > 0; step /= 2)
    found =
        where(take(sums, starts + minimum(found + (step - 1), last)) < levels, found + step, found);
  return minimum(found, last);
}

/// Draws by inverting the cumulative sums of `weights`, whose last axis is that of the outcomes.
Tensor weighted_draws(const Generator::State& state, std::string_view name, const Tensor& weights,
                      const Dims& shape) {
  // In rising order, small terms are not lost in the sums, and zeros cannot be hit.
  const Tensor order = argsort(weights);
  const Tensor sums = cumulative_sum(take_along_axis(weights, order), {.axis = -1});
  const Sampler level = [](const Stream& stream, const Values& total) {
    return open_uniform(stream.block(0), 0, total[0].type()) * total[0];
  };
  const Dims batch = batch_of(weights);
  const Tensor starts =
      arange(element_count(batch), same_kind(order)).reshape(batch) * weights.shape().back();
  return take(order, starts + bisected(sums, starts,
                                       state.sample(name, level, shape, {sums[{ellipsis, -1}]})));
}

/// The first `count` different ones among `candidates`, in their order.
Tensor first_distinct(const Tensor& candidates, int64_t count) {
  const auto [sorted, origins] = sort_with_indices(candidates, false);
  const Tensor firsts = where(sorted != roll(sorted, {1}), origins, candidates.size());
  return take(candidates, sort(firsts)[Slice{0, count}]);
}

/// One less, for a bound that may be just past the end of its dtype.
Scalar before(const Scalar& x) {
  if (x.is_huge() && x.real() == 0x1p64) return UINT64_MAX;
  if (x.kind() > Scalar::Kind::kInteger || x.is_huge() ||
      (x.integer() == INT64_MIN && x.real() < 0))
    return x.real();
  return x.real() > 0 ? Scalar(static_cast<uint64_t>(x.integer()) - 1) : Scalar(x.integer() - 1);
}

}  // namespace

Tensor Generator::integers(const Operand& low, const Operand& high, const Size& size,
                           const IntegerOptions& options) {
  constexpr std::string_view kName = "integers";
  if (is_floating(options.dtype))
    fail<TypeError>("integers: gives integers or bools, not {}", options.dtype);
  if (!options.endpoint && low.tensor() == nullptr && high.tensor() == nullptr &&
      low.scalar().real() >= 0 && high.scalar().real() <= 0)
    fail<ValueError>("integers: low must be below high");
  const DType wide = options.dtype == uint64 ? uint64 : int64;
  const Tensor first = as_integers(kName, low, wide, device_);
  const bool is_open = !options.endpoint && high.tensor() != nullptr;
  const Tensor bound = as_integers(
      kName, options.endpoint || is_open ? high : Operand(before(high.scalar())), wide, device_);
  const Tensor last = is_open ? bound - 1 : bound;
  const Tensor fits = (converted(converted(first, options.dtype), wide) == first) &
                      (converted(converted(last, options.dtype), wide) == last);
  const Tensor checked =
      checked_copy(kName, first, fits & (is_open ? first < bound : first <= last),
                   "low must be below high, and both must fit the dtype");
  return converted(state_->sample(kName, sample_integer, drawn_shape(kName, fits.shape(), size),
                                  {checked, last}),
                   options.dtype);
}

Tensor Generator::bernoulli(const Operand& p, const Size& size) {
  const Tensors parts = as_double_double("bernoulli", device_, {p, kProbability, kProbabilityRule});
  return state_->sample("bernoulli", sample_bernoulli,
                        drawn_shape("bernoulli", parts[0].shape(), size), parts);
}

Tensor Generator::poisson(const Operand& lam, const Size& size) {
  constexpr std::string_view kRule = "lam must be from 0 to 1e18";
  Tensors parts = as_double_double("poisson", device_, {lam, kNotNegative, kRule});
  parts[0] = checked_copy("poisson", parts[0], parts[0] <= 1e18, kRule);
  return state_->sample("poisson", sample_poisson, drawn_shape("poisson", parts[0].shape(), size),
                        parts);
}

Tensor Generator::binomial(const Operand& n, const Operand& p, const Size& size) {
  Tensors parts = as_double_double("binomial", device_, {p, kProbability, kProbabilityRule});
  const Draw draw("binomial", device_, {{n, kNotNegative, "n must be 0 or more"}, {parts[0]}}, size,
                  {widest_float(device_)}, /*needs_arrays=*/false);
  parts.insert(parts.begin(), as_trials("binomial", n, device_));
  return state_->sample("binomial", sample_binomial, draw.shape, parts);
}

Tensor Generator::categorical(const Tensor& p, const Size& size) {
  constexpr std::string_view kName = "categorical";
  const Tensor weights = as_probabilities(kName, p, device_, "p must be 0 or more, and sum to 1");
  return p.ndim() == 1 ? weighted_draws(*state_, kName, weights, drawn_shape(kName, {}, size))
                       : categorical_of_logits(log(weights), size);
}

Tensor Generator::categorical_of_logits(const Tensor& logits, const Size& size) {
  constexpr std::string_view kName = "categorical";
  if (logits.ndim() == 0 || logits.shape().back() == 0)
    fail<ValueError>("categorical: logits of shape {} have no outcomes", logits.shape());
  const Tensor x = stop_gradient(Draw(kName, device_, {{logits}}, {}, {}).parameters[0]);
  const Tensor peak = x.max(-1, true);
  const Tensor shifted =
      x - checked_copy(kName, peak, isfinite(peak), "the largest of the logits must be finite");
  // The Gumbel-max trick needs a random number for each outcome of each draw, so it suits only few
  // draws from a row.
  constexpr int64_t kFewDraws = 4;
  constexpr int64_t kFewNumbers = 1 << 18;
  const Dims shape = drawn_shape(kName, batch_of(x), size);
  const int64_t outcomes = x.shape().back();
  if (element_count(shape) > std::max(kFewDraws * x.size(), kFewNumbers) / outcomes)
    return weighted_draws(*state_, kName, exp(converted(shifted, widest_float(device_))), shape);
  return argmax(state_->sample(kName, with_gumbel_noise,
                               outcomes_shape(kName, batch_of(x), size, outcomes), {shifted}),
                {-1});
}

// A binary tree of binomial draws splits each range of outcomes' count between its two halves.
Tensor Generator::multinomial(const Operand& n, const Tensor& pvals, const Size& size) {
  constexpr std::string_view kName = "multinomial";
  const Tensor p = as_probabilities(kName, pvals, device_, "pvals must be 0 or more, and sum to 1");
  const Tensor trials = as_trials(kName, n, device_);
  const int64_t outcomes = p.shape().back();
  const int64_t padded = power_of_two_above(outcomes);
  Dims shape = outcomes_shape(kName, broadcast_shapes(trials.shape(), batch_of(p)), size, 1);
  std::vector<std::pair<int64_t, int64_t>> widths(p.ndim());
  widths.back().second = padded - outcomes;
  const Tensor weights = pad(p, widths);
  Tensor counts = broadcast_to(expand_dims(trials, -1), shape);
  for (int64_t runs = 1; runs < padded; runs *= 2) {
    Dims split = batch_of(p);
    split.append({{runs, 2, padded / runs / 2}});
    const Tensor halves = weights.reshape(split).sum(-1);
    const Tensor total = halves.sum(-1);
    // The less likely half is drawn, since a small probability is accurate and its complement is
    // not.
    const Tensor lighter = state_->sample(kName, sample_binomial, shape,
                                          {counts, halves.min(-1) / where(total == 0, 1, total)});
    const Tensor first =
        where(halves[{ellipsis, 0}] > halves[{ellipsis, 1}], counts - lighter, lighter);
    shape.back() *= 2;
    counts = stack({first, counts - first}, -1).reshape(shape);
  }
  return counts[{ellipsis, Slice{0, outcomes}}].copy();
}

Tensor Generator::permutation(int64_t count) {
  check_shape("permutation", {count}, int64);
  // Two of a million keys are equal once in 37 million calls.
  const Sampler key = [](const Stream& stream, const Values& /*none*/) {
    return joined(stream.block(0)[0], stream.block(0)[1]);
  };
  return argsort(state_->sample("permutation", key, {count}, {}));
}

Tensor Generator::permutation(const Tensor& x, int64_t axis) {
  require_device("permutation", x, device_);
  return take(x, permutation(x.shape()[normalize_axis("permutation", axis, x.ndim())]), axis);
}

Tensor Generator::choice(int64_t count, const Dims& size, const ChoiceOptions& options) {
  constexpr std::string_view kName = "choice";
  check_shape(kName, size, int64);
  const int64_t draws = element_count(size);
  if (count < (options.replace ? std::min<int64_t>(draws, 1) : draws))
    fail<ValueError>("choice: cannot take {} from {}{}", draws, count,
                     options.replace ? "" : " without replacement");
  if (options.p && options.p->shape() != Dims{count})
    fail<ValueError>("choice: p has shape {}, but there are {} to choose from", options.p->shape(),
                     count);
  if (draws == 0) return empty(size, {int64, device_});
  if (!options.p) {
    if (options.replace) return integers(0, count, size);
    constexpr int64_t kSmallRange = 4096;
    if (count <= kSmallRange || draws > count / 8)
      return permutation(count)[Slice{0, draws}].copy().reshape(size);
    // The chance that these hold too few distinct values is below 10^-90.
    return first_distinct(integers(0, count, Dims{2 * draws + 64}), draws).reshape(size);
  }
  const Tensor p =
      as_probabilities(kName, *options.p, device_, "p must be 0 or more, and sum to 1");
  if (options.replace) return weighted_draws(*state_, kName, p, size);
  const Tensor logits = checked_copy(kName, log(p), count_nonzero(p) >= draws,
                                     "p has fewer that are not 0 than are to be taken");
  return topk(state_->sample(kName, with_gumbel_noise, {count}, {logits}), draws)
      .indices.reshape(size);
}

Tensor Generator::choice(const Tensor& a, const Dims& size, const ChoiceOptions& options) {
  require_device("choice", a, device_);
  return take(a, choice(a.shape()[normalize_axis("choice", options.axis, a.ndim())], size, options),
              options.axis);
}

}  // namespace numweft::random
