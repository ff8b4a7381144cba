// The continuous distributions. Locations and scales are applied afterwards, so they have
// derivatives.

#include "linalg/factors.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/checks.h"
#include "ops/rule_helpers.h"
#include "random/draws.h"

namespace numweft::random {
namespace {

using enum Range;
using ir::select;

constexpr std::string_view kScaleRule = "scale must be finite, and 0 or more";
constexpr std::string_view kDegreesRule = "df must be finite and positive";

/// A gamma variate, held as `size` times exp(`shrinkage`), since for a small shape the product
/// underflows.
struct Gamma {
  Value size;
  Value shrinkage;

  Value value() const { return size * ir::exp(shrinkage); }
  Value logarithm() const { return ir::log(size) + shrinkage; }
};

/// Marsaglia and Tsang's method. Each attempt succeeds 19 times in 20.
Gamma draw_gamma(const Stream& stream, Value shape, uint32_t purpose) {
  constexpr int kMostAttempts = 64;
  const DType type = shape.type();
  const Value d = select(shape < 1, shape + 1, shape) - 1.0 / 3;
  const auto found = ir::repeat(
      {d > 0, d, stream.first_attempt()}, kMostAttempts,
      [&](Value /*going*/, Value /*size*/, Value attempt) {
        const Value z = one_normal(stream.block(attempt, 3 * purpose), type);
        const Value t = z / ir::sqrt(9 * d);
        const Value bound = z * z * 0.5 + d * (3 * (ir::log1p(t) - t) - t * t * (3 + t));
        const Value is_taken =
            (t > -1) &
            (ir::log(open_uniform(stream.block(attempt, 3 * purpose + 1), 0, type)) < bound);
        return Values{!is_taken, d * ((1 + t) * (1 + t) * (1 + t)), attempt + 1};
      });
  return {found[1],
          ir::where_needed(
              shape < 1,
              [&] { return ir::log(open_uniform(stream.block(3 * purpose + 2), 0, type)) / shape; },
              ir::like(shape, 0))};
}

Value sample_gamma(const Stream& stream, const Values& p) {
  return draw_gamma(stream, p[0], 0).value();
}

Value gamma_ratio(const Stream& stream, Value above, Value below) {
  const Gamma x = draw_gamma(stream, above, 0);
  const Gamma y = draw_gamma(stream, below, 1);
  return x.size / y.size * ir::exp(x.shrinkage - y.shrinkage);
}

/// Appends to `size` the last `rank` axes of a parameter, which are the shape of one outcome.
Size with_outcome(std::string_view name, const Size& size, const Tensor& parameter, int rank) {
  if (parameter.ndim() < rank)
    fail<ValueError>("{}: a parameter of shape {} lacks the {} axes of an outcome", name,
                     parameter.shape(), rank);
  return size.shape ? Size(joined(*size.shape, parameter.shape().slice(parameter.ndim() - rank,
                                                                       parameter.ndim())))
                    : size;
}

}  // namespace

Tensor Generator::uniform(const Operand& low, const Operand& high, const Size& size,
                          const DrawOptions& options) {
  const Draw draw("uniform", device_, {{low}, {high}}, size, options);
  const Tensor width = draw.parameters[1] - draw.parameters[0];
  constexpr std::string_view kRule = "high less low must be finite, and 0 or more";
  if (low.tensor() == nullptr && high.tensor() == nullptr &&
      !(high.scalar().real() >= low.scalar().real()))
    fail<ValueError>("uniform: {}", kRule);
  return draw.finished(fma(random(draw.shape, {draw.work}),
                           checked_copy("uniform", width, (width >= 0) & isfinite(width), kRule),
                           draw.parameters[0]));
}

Tensor Generator::exponential(const Operand& scale, const Size& size, const DrawOptions& options) {
  const Draw draw("exponential", device_, {{scale, kNotNegative, kScaleRule}}, size, options);
  return draw.finished(state_->sample(
      "exponential",
      [](const Stream& stream, const Values& p) {
        return -ir::log(open_uniform(stream.block(0), 0, p[0].type())) * p[0];
      },
      draw.shape, draw.parameters));
}

Tensor Generator::laplace(const Operand& loc, const Operand& scale, const Size& size,
                          const DrawOptions& options) {
  const Draw draw("laplace", device_, {{loc}, {scale, kNotNegative, kScaleRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    const Words words = stream.block(0);
    const Value one_side = ir::log(open_uniform(words, 0, p[0].type()));
    return ir::fma(select((words[2] & 1) == 0, one_side, -one_side), p[1], p[0]);
  };
  return draw.finished(state_->sample("laplace", sampler, draw.shape, draw.parameters));
}

Tensor Generator::gamma(const Operand& shape, const Operand& scale, const Size& size,
                        const DrawOptions& options) {
  const Draw draw("gamma", device_,
                  {{shape, kNotNegative, "shape must be finite, and 0 or more"},
                   {scale, kNotNegative, kScaleRule}},
                  size, options);
  return draw.finished(state_->sample(
      "gamma", [](const Stream& stream, const Values& p) { return sample_gamma(stream, p) * p[1]; },
      draw.shape, draw.parameters));
}

Tensor Generator::beta(const Operand& a, const Operand& b, const Size& size,
                       const DrawOptions& options) {
  const Draw draw("beta", device_,
                  {{a, kPositive, "a must be finite and positive"},
                   {b, kPositive, "b must be finite and positive"}},
                  size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    const Value odds = gamma_ratio(stream, p[0], p[1]);
    return select(odds > 1, 1 - 1 / (1 + odds), odds / (1 + odds));
  };
  return draw.finished(state_->sample("beta", sampler, draw.shape, draw.parameters));
}

Tensor Generator::chisquare(const Operand& df, const Size& size, const DrawOptions& options) {
  const Draw draw("chisquare", device_, {{df, kPositive, kDegreesRule}}, size, options);
  return draw.finished(state_->sample(
      "chisquare",
      [](const Stream& stream, const Values& p) { return sample_gamma(stream, {p[0] * 0.5}) * 2; },
      draw.shape, draw.parameters));
}

Tensor Generator::standard_t(const Operand& df, const Size& size, const DrawOptions& options) {
  const Draw draw("standard_t", device_, {{df, kPositive, kDegreesRule}}, size, options);
  const Sampler sampler = [](const Stream& stream, const Values& p) {
    const Gamma spread = draw_gamma(stream, p[0] * 0.5, 1);
    return one_normal(stream.block(0), p[0].type()) * ir::sqrt(p[0] * 0.5 / spread.size) *
           ir::exp(spread.shrinkage * -0.5);
  };
  return draw.finished(state_->sample("standard_t", sampler, draw.shape, draw.parameters));
}

Tensor Generator::f(const Operand& dfnum, const Operand& dfden, const Size& size,
                    const DrawOptions& options) {
  const Draw draw("f", device_,
                  {{dfnum, kPositive, "dfnum must be finite and positive"},
                   {dfden, kPositive, "dfden must be finite and positive"}},
                  size, options);
  return draw.finished(state_->sample(
      "f",
      [](const Stream& stream, const Values& p) {
        return gamma_ratio(stream, p[0] * 0.5, p[1] * 0.5) * (p[1] / p[0]);
      },
      draw.shape, draw.parameters));
}

Tensor Generator::dirichlet(const Tensor& alpha, const Size& size, const DrawOptions& options) {
  const Draw draw("dirichlet", device_,
                  {{alpha, kNotNegative, "alpha must be finite, and 0 or more"}},
                  with_outcome("dirichlet", size, alpha, 1), options);
  return draw.finished(nn::softmax(state_->sample(
      "dirichlet",
      [](const Stream& stream, const Values& p) { return draw_gamma(stream, p[0], 0).logarithm(); },
      draw.shape, draw.parameters)));
}

Tensor Generator::multivariate_normal(const Tensor& mean, const Tensor& cov, const Size& size,
                                      const DrawOptions& options) {
  constexpr std::string_view kName = "multivariate_normal";
  if (mean.ndim() < 1 || cov.ndim() < 2 ||
      cov.shape().slice(cov.ndim() - 2, cov.ndim()) != Dims::filled(2, mean.shape().back())) {
    fail<ValueError>("{}: cov of shape {} does not fit a mean of shape {}", kName, cov.shape(),
                     mean.shape());
  }
  const Tensor variances = linalg::diagonal(cov);
  const Draw draw(kName, device_, {{mean}, {variances}}, with_outcome(kName, size, mean, 1),
                  options);
  // The correlation matrix is factored, so that a small variance is not lost beside a large one.
  const Tensor deviations = expand_dims(sqrt(abs(draw.parameters[1])), -1);
  const Tensor units = where(deviations == 0, 1, deviations);
  const Tensor correlations = converted(cov, draw.work) / units / units.mT();
  const auto [unit_root, values] = linalg::hermitian_root(kName, correlations);
  const double slack =
      std::max(1e-8, 32 * finfo(is_floating(cov.dtype()) ? cov.dtype() : draw.work).eps +
                         32 * finfo(draw.work).eps) *
      static_cast<double>(mean.shape().back());
  const Tensor is_valid =
      (abs(correlations - correlations.mT()) <= slack) & expand_dims(values >= -slack, -1);
  const Tensor root = checked_copy(kName, deviations * unit_root, is_valid,
                                   "cov must be symmetric and positive semidefinite");
  return draw.finished(
      squeeze(matmul(expand_dims(standard_normal(draw.shape, {draw.work}), -2), root.mT()), -2) +
      draw.parameters[0]);
}

// Bartlett's decomposition.
Tensor Generator::wishart(const Operand& df, const Tensor& scale, const Size& size,
                          const DrawOptions& options) {
  constexpr std::string_view kName = "wishart";
  const Size whole = with_outcome(kName, size, scale, 2);
  const Tensor each = df.tensor() != nullptr ? expand_dims(*df.tensor(), {-2, -1}) : Tensor();
  const Draw draw(kName, device_,
                  {{df.tensor() != nullptr ? Operand(each) : df, kPositive, kDegreesRule}, {scale}},
                  whole, options);
  const Tensor degrees = draw.parameters[0] - arange(scale.shape().back(), {draw.work, device_});
  Dims diagonal = draw.shape;
  diagonal[diagonal.size() - 2] = 1;
  const Tensor squares =
      state_->sample(
          kName, sample_gamma, diagonal,
          {checked_copy(kName, degrees, degrees > 0, "df must be above the side of scale, less 1") *
           0.5}) *
      2;
  const Tensor triangle = where(eye(scale.shape().back(), {}, {0, bool_, device_}), sqrt(squares),
                                tril(standard_normal(draw.shape, {draw.work})));
  const Tensor root = matmul(linalg::cholesky(draw.parameters[1]), triangle);
  return draw.finished(matmul(root, root.mT()));
}

}  // namespace numweft::random
