// The distributions that are functions of uniform, normal and gamma numbers, or that a short
// rejection loop draws from those.

#include <cmath>

#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "numweft/sorting.h"
#include "ops/checks.h"
#include "ops/rule_helpers.h"
#include "random/draws.h"

namespace numweft::random {
namespace {

using enum Range;
using ir::select;
using special::formulas::always;
using std::numbers::pi;

/// An attempt succeeds once in five times at worst.
constexpr int kMostAttempts = 256;
constexpr std::string_view kScaleRule = "scale must be finite, and 0 or more";
constexpr std::string_view kShapeRule = "a must be finite and positive";

/// The first or the second standard exponential number of an element.
Value exponential_of(const Stream& stream, DType dtype, int pair = 0) {
  return -ir::log(open_uniform(stream.block(0), pair, dtype));
}

/// The tails come from uniform numbers near 0, which have the most digits.
Value cauchy_of(const Words& words, DType dtype) {
  const Value size = 1 / ir::tan(open_uniform(words, 0, dtype) * (pi / 2));
  return select((words[2] & 1) == 0, size, -size);
}

/// The trials up to the first success, where `log_failure` is the logarithm of a failure's chance.
Value trials_of(const Stream& stream, Value log_failure) {
  const Value failures = exponential_of(stream, log_failure.type()) / ir::abs(log_failure);
  return ir::minimum(ir::cast(failures, int64), INT64_MAX - 1) + 1;
}

Value sample_triangular(const Stream& stream, const Values& p) {
  const Value u = open_uniform(stream.block(0), 0, p[0].type());
  const Value width = p[2] - p[0];
  const Value is_left = u * width <= p[1] - p[0];
  const Value reach = ir::sqrt(select(is_left, u * (p[1] - p[0]), (1 - u) * (p[2] - p[1])) * width);
  return select(is_left, p[0] + reach, p[2] - reach);
}

/// Michael, Schucany and Haas's method: one of the two roots of a quadratic.
Value sample_wald(const Stream& stream, const Values& p) {
  const Value z = one_normal(stream.block(0), p[0].type());
  const Value y = z * z * p[0] / (2 * p[1]);
  const Value ratio = 1 + y + ir::sqrt(y) * ir::sqrt(y + 2);
  const Value u = open_uniform(stream.block(1), 0, p[0].type());
  return select(u * (1 + ratio) <= ratio, p[0] / ratio, p[0] * ratio);
}

/// Best and Fisher's rejection from a wrapped Cauchy distribution. It works with the tangent of
/// half the angle, so that nothing cancels however large or small kappa is.
Value sample_vonmises(const Stream& stream, const Values& p) {
  const DType type = p[0].type();
  const Value twice = p[1] * 2;
  const Value least = 0.5 + 0.5 / (ir::hypot(ir::like(twice, 1), twice) + twice);
  const auto found = ir::repeat({always(twice), twice, stream.first_attempt()}, kMostAttempts,
                                [&](Value /*going*/, Value /*tangent*/, Value attempt) {
                                  const Value w = cauchy_of(stream.block(attempt, 0), type) *
                                                  ir::sqrt(least / (least + twice));
                                  const Value y = least + twice * (w * w / (1 + w * w));
                                  const Value u = open_uniform(stream.block(attempt, 1), 0, type);
                                  return Values{ir::log(y / u) + 1 < y, w, attempt + 1};
                                });
  const Value angle = p[0] + 2 * ir::atan(found[1]);
  return angle - ir::rint(angle / (2 * pi)) * (2 * pi);
}

/// Devroye's rejection from a Pareto distribution, cut off where int64 ends.
Value sample_zipf(const Stream& stream, const Values& p) {
  constexpr double kLogLargest = 43.66;
  const DType type = p[0].type();
  // Beyond this power, anything but 1 is rarer than a uniform number can tell.
  const Value power = ir::minimum(p[0] - 1, 100);
  const Value reach = ir::expm1(power * -kLogLargest);
  const Value bound = -ir::expm1(power * -std::numbers::ln2);
  const auto found =
      ir::repeat({always(power), power, stream.first_attempt()}, kMostAttempts,
                 [&](Value /*going*/, Value /*rank*/, Value attempt) {
                   const Words words = stream.block(attempt, 0);
                   const Value x =
                       ir::floor(ir::exp(-ir::log1p(open_uniform(words, 0, type) * reach) / power));
                   const Value mass = -x * ir::expm1(-power * ir::log1p(1 / x));
                   return Values{open_uniform(words, 1, type) * mass > bound, x, attempt + 1};
                 });
  return ir::cast(found[1], int64);
}

/// How many of the `rare` among `total` are in a sample of `few`, by inversion. One pass adds up
/// the weights of the counts, and another finds where a uniform share of that sum is reached.
Value invert_hypergeometric(const Stream& stream, Value wanted, Value rare, Value few,
                            Value total) {
  constexpr int kMostCounts = 1024;
  const auto next = [&](Value weight, Value k) {
    return weight * ((rare - k) * (few - k) / ((k + 1) * (total - rare - few + k + 1)));
  };
  const Value zero = ir::like(total, 0);
  const Value one = ir::like(total, 1);
  const Value sum =
      ir::repeat({wanted, zero, one, one}, kMostCounts,
                 [&](Value /*going*/, Value k, Value weight, Value so_far) {
                   const Value term = next(weight, k);
                   return Values{term > so_far * finfo(k.type()).eps, k + 1, term, so_far + term};
                 })[3];
  const Value goal = sum * open_uniform(stream.block(1), 0, total.type());
  return ir::repeat({wanted & (one < goal), zero, one, one}, kMostCounts,
                    [&](Value /*going*/, Value k, Value weight, Value so_far) {
                      const Value term = next(weight, k);
                      return Values{(so_far + term < goal) & (k + 1 < ir::minimum(rare, few)),
                                    k + 1, term, so_far + term};
                    })[1];
}

/// Stadlober's ratio of uniforms, or inversion for a mean at which its weights cannot overflow. The
/// parameters are the good, the bad and the drawn ones.
Value sample_hypergeometric(const Stream& stream, const Values& p) {
  const DType type = p[0].type();
  const Value total = p[0] + p[1];
  // By symmetry, it counts the rarer kind in the smaller part.
  const Value rare = ir::minimum(p[0], p[1]);
  const Value few = ir::minimum(p[2], total - p[2]);
  const Value share = few / ir::maximum(total, 1);
  const Value mean = rare * share;
  const Value variance = mean * (1 - share) * (total - rare) / ir::maximum(total - 1, 1);
  const Value width = ir::sqrt(variance + 0.5) * 1.7155277699214135 + 0.8989161620588988;
  // The logarithm of the probability but for a constant. Loader's form of each factorial, in the
  // table of kinds and parts, does not cancel for large counts.
  const auto log_mass = [&](Value k) {
    const auto cell = [](Value count, Value expected, Value excess) {
      return select(count == 0, expected,
                    special::formulas::deviance(count, expected, excess) +
                        special::formulas::stirling_error(count) + 0.5 * ir::log(count * (2 * pi)));
    };
    return -(cell(k, mean, k - mean) + cell(rare - k, rare - mean, mean - k) +
             cell(few - k, few - mean, mean - k) +
             cell(total - rare - few + k, (total - rare) * (1 - share), k - mean));
  };
  const Value is_large = mean > (type == float64 ? 200 : 25);
  const Value small = invert_hypergeometric(stream, !is_large, rare, few, total);
  const Value peak = ir::where_needed(
      is_large, [&] { return log_mass(ir::floor((few + 1) * (rare + 1) / (total + 2))); }, mean);
  const auto found =
      ir::repeat({is_large, small, stream.first_attempt()}, kMostAttempts,
                 [&](Value /*going*/, Value /*count*/, Value attempt) {
                   const Words words = stream.block(attempt, 0);
                   const Value u = open_uniform(words, 0, type);
                   const Value k = ir::floor(mean) +
                                   ir::floor(mean - ir::floor(mean) + 0.5 +
                                             width * (open_uniform(words, 1, type) - 0.5) / u);
                   const Value is_possible = (k >= 0) & (k <= ir::minimum(rare, few));
                   const Value count = select(is_possible, k, 0);
                   return Values{!(is_possible & (2 * ir::log(u) <= log_mass(count) - peak)), count,
                                 attempt + 1};
                 });
  const Value good = select(p[0] > p[1], few - found[1], found[1]);
  return ir::cast(select(few < p[2], p[0] - good, good), int64);
}

}  // namespace

Tensor Generator::standard_cauchy(const Dims& size, const DrawOptions& options) {
  const Draw draw("standard_cauchy", device_, {{1}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    return cauchy_of(stream.block(0), p[0].type()) * p[0];
  };
  return draw.finished(state_->sample("standard_cauchy", sampler, draw.shape, draw.parameters));
}

Tensor Generator::lognormal(const Operand& mean, const Operand& sigma, const Size& size,
                            const DrawOptions& options) {
  const Draw draw("lognormal", device_,
                  {{mean}, {sigma, kNotNegative, "sigma must be finite, and 0 or more"}}, size,
                  options);
  return draw.finished(
      exp(fma(standard_normal(draw.shape, {draw.work}), draw.parameters[1], draw.parameters[0])));
}

Tensor Generator::gumbel(const Operand& loc, const Operand& scale, const Size& size,
                         const DrawOptions& options) {
  const Draw draw("gumbel", device_, {{loc}, {scale, kNotNegative, kScaleRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    return p[0] - p[1] * ir::log(exponential_of(stream, p[0].type()));
  };
  return draw.finished(state_->sample("gumbel", sampler, draw.shape, draw.parameters));
}

Tensor Generator::logistic(const Operand& loc, const Operand& scale, const Size& size,
                           const DrawOptions& options) {
  const Draw draw("logistic", device_, {{loc}, {scale, kNotNegative, kScaleRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    const Value u = open_uniform(stream.block(0), 0, p[0].type());
    return p[0] + p[1] * ir::log(u / (1 - u));
  };
  return draw.finished(state_->sample("logistic", sampler, draw.shape, draw.parameters));
}

Tensor Generator::rayleigh(const Operand& scale, const Size& size, const DrawOptions& options) {
  const Draw draw("rayleigh", device_, {{scale, kNotNegative, kScaleRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    return p[0] * ir::sqrt(2 * exponential_of(stream, p[0].type()));
  };
  return draw.finished(state_->sample("rayleigh", sampler, draw.shape, draw.parameters));
}

Tensor Generator::pareto(const Operand& a, const Size& size, const DrawOptions& options) {
  const Draw draw("pareto", device_, {{a, kPositive, kShapeRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    return ir::expm1(exponential_of(stream, p[0].type()) / p[0]);
  };
  return draw.finished(state_->sample("pareto", sampler, draw.shape, draw.parameters));
}

Tensor Generator::power(const Operand& a, const Size& size, const DrawOptions& options) {
  const Draw draw("power", device_, {{a, kPositive, kShapeRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    return ir::exp(-exponential_of(stream, p[0].type()) / p[0]);
  };
  return draw.finished(state_->sample("power", sampler, draw.shape, draw.parameters));
}

Tensor Generator::weibull(const Operand& a, const Size& size, const DrawOptions& options) {
  const Draw draw("weibull", device_, {{a, kNotNegative, "a must be finite, and 0 or more"}}, size,
                  options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    return select(p[0] == 0, 0, ir::exp(ir::log(exponential_of(stream, p[0].type())) / p[0]));
  };
  return draw.finished(state_->sample("weibull", sampler, draw.shape, draw.parameters));
}

Tensor Generator::triangular(const Operand& left, const Operand& mode, const Operand& right,
                             const Size& size, const DrawOptions& options) {
  Draw draw("triangular", device_, {{left}, {mode}, {right}}, size, options);
  Tensors& p = draw.parameters;
  p[1] = checked_copy("triangular", p[1], (p[0] <= p[1]) & (p[1] <= p[2]) & (p[0] < p[2]),
                      "mode must be from left to right, which differ");
  return draw.finished(state_->sample("triangular", sample_triangular, draw.shape, p));
}

Tensor Generator::wald(const Operand& mean, const Operand& scale, const Size& size,
                       const DrawOptions& options) {
  const Draw draw("wald", device_,
                  {{mean, kPositive, "mean must be finite and positive"},
                   {scale, kPositive, "scale must be finite and positive"}},
                  size, options);
  return draw.finished(state_->sample("wald", sample_wald, draw.shape, draw.parameters));
}

Tensor Generator::vonmises(const Operand& mu, const Operand& kappa, const Size& size,
                           const DrawOptions& options) {
  const Draw draw("vonmises", device_,
                  {{mu}, {kappa, kNotNegative, "kappa must be finite, and 0 or more"}}, size,
                  options);
  return draw.finished(state_->sample("vonmises", sample_vonmises, draw.shape, draw.parameters));
}

// It is a central one, with twice a Poisson number of further degrees of freedom.
Tensor Generator::noncentral_chisquare(const Operand& df, const Operand& nonc, const Size& size,
                                       const DrawOptions& options) {
  const Draw draw("noncentral_chisquare", device_,
                  {{df, kPositive, "df must be finite and positive"},
                   {nonc, kNotNegative, "nonc must be finite, and 0 or more"}},
                  size, options);
  // With more than one degree of freedom, one of them can carry the whole shift.
  if (df.tensor() == nullptr && df.scalar().real() > 1) {
    const Tensor shifted = standard_normal(draw.shape, {draw.work}) + sqrt(draw.parameters[1]);
    return draw.finished(fma(shifted, shifted, chisquare(draw.parameters[0] - 1, draw.shape)));
  }
  const Tensor further = converted(poisson(draw.parameters[1] / 2, draw.shape), draw.work);
  return draw.finished(chisquare(fma(further, 2, draw.parameters[0])));
}

Tensor Generator::noncentral_f(const Operand& dfnum, const Operand& dfden, const Operand& nonc,
                               const Size& size, const DrawOptions& options) {
  const Draw draw("noncentral_f", device_,
                  {{dfnum, kPositive, "dfnum must be finite and positive"},
                   {dfden, kPositive, "dfden must be finite and positive"},
                   {nonc, kNotNegative, "nonc must be finite, and 0 or more"}},
                  size, options);
  const Tensors& p = draw.parameters;
  const Tensor degrees = fma(converted(poisson(p[2] / 2, draw.shape), draw.work), 2, p[0]);
  return draw.finished(f(degrees, p[1]) * (degrees / p[0]));
}

Tensor Generator::geometric(const Operand& p, const Size& size) {
  constexpr std::string_view kRule = "p must be above 0, and 1 at most";
  const Draw draw("geometric", device_, {{p, kProbability, kRule}}, size, {widest_float(device_)});
  const Sampler sampler = [](const Stream& stream, const Values& given) {
    return trials_of(stream, ir::log1p(-given[0]));
  };
  const Tensor& chance = draw.parameters[0];
  return state_->sample("geometric", sampler, draw.shape,
                        {checked_copy("geometric", chance, chance > 0, kRule)});
}

// Kemp's method: it is a geometric number, whose chance of failure is itself drawn.
Tensor Generator::logseries(const Operand& p, const Size& size) {
  constexpr std::string_view kRule = "p must be 0 or more, and below 1";
  const Draw draw("logseries", device_, {{p, kProbability, kRule}}, size, {widest_float(device_)});
  const Sampler sampler = [](const Stream& stream, const Values& given) {
    const Value u = open_uniform(stream.block(0), 1, given[0].type());
    return trials_of(stream, ir::log1p(-ir::exp(ir::log1p(-given[0]) * u)));
  };
  const Tensor& chance = draw.parameters[0];
  return state_->sample("logseries", sampler, draw.shape,
                        {checked_copy("logseries", chance, chance < 1, kRule)});
}

Tensor Generator::zipf(const Operand& a, const Size& size) {
  constexpr std::string_view kRule = "a must be finite, and above 1";
  const Draw draw("zipf", device_, {{a, kPositive, kRule}}, size, {widest_float(device_)});
  const Tensor& power = draw.parameters[0];
  return state_->sample("zipf", sample_zipf, draw.shape,
                        {checked_copy("zipf", power, power > 1, kRule)});
}

// It is a Poisson number, whose mean is a gamma number.
Tensor Generator::negative_binomial(const Operand& n, const Operand& p, const Size& size) {
  constexpr std::string_view kName = "negative_binomial";
  constexpr std::string_view kRule = "p must be above 0, and 1 at most";
  const Draw draw(kName, device_,
                  {{n, kPositive, "n must be finite and positive"}, {p, kProbability, kRule}}, size,
                  {widest_float(device_)});
  const Tensor chance = checked_copy(kName, draw.parameters[1], draw.parameters[1] > 0, kRule);
  return poisson(gamma(draw.parameters[0], (1 - chance) / chance, draw.shape));
}

Tensor Generator::hypergeometric(const Operand& ngood, const Operand& nbad, const Operand& nsample,
                                 const Size& size) {
  constexpr std::string_view kName = "hypergeometric";
  constexpr std::string_view kRule = "the counts must be whole numbers, and 0 or more";
  Draw draw(
      kName, device_,
      {{ngood, kNotNegative, kRule}, {nbad, kNotNegative, kRule}, {nsample, kNotNegative, kRule}},
      size, {widest_float(device_)});
  Tensors& p = draw.parameters;
  const Tensor total = p[0] + p[1];
  p[0] = checked_copy(kName, p[0],
                      (floor(p[0]) == p[0]) & (floor(p[1]) == p[1]) & (floor(p[2]) == p[2]), kRule);
  p[1] = checked_copy(kName, p[1], total < 2 / finfo(draw.work).eps,
                      "ngood + nbad must be below 2**53, or 2**24 on a device without float64");
  p[2] = checked_copy(kName, p[2], p[2] <= total, "nsample must not be above ngood + nbad");
  return state_->sample(kName, sample_hypergeometric, draw.shape, p);
}

// Each colour is drawn against all that come after it.
Tensor Generator::multivariate_hypergeometric(const Tensor& colors, int64_t nsample,
                                              const Dims& size) {
  if (colors.ndim() != 1 || colors.size() == 0 || !is_integer(colors.dtype())) {
    fail<ValueError>("multivariate_hypergeometric: colors is a vector of integers, not {} of {}",
                     colors.shape(), colors.dtype());
  }
  const Tensor counts = converted(colors, int64);
  const Tensor later = counts.sum() - cumulative_sum(counts);
  Tensor wanted = full(size, nsample, {int64, device_});
  Tensors drawn;
  for (int64_t i = 0; i < counts.size(); ++i) {
    drawn.push_back(hypergeometric(counts[i], later[i], wanted));
    wanted = wanted - drawn.back();
  }
  return stack(drawn, -1);
}

Tensor Generator::permuted(const Tensor& x, std::optional<int64_t> axis) {
  require_device("permuted", x, device_);
  if (!axis) return permutation(x.reshape({-1})).reshape(x.shape());
  const int position = normalize_axis("permuted", *axis, x.ndim());
  return take_along_axis(x, argsort(integers(0, INT64_MAX, x.shape()), {position}), position);
}

void Generator::shuffle(const Tensor& x, int64_t axis) { copyto(x, permutation(x, axis)); }

}  // namespace numweft::random
