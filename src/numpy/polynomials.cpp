// Polynomials whose coefficients start with that of the highest power, and convolutions.

#include "base/errors.h"
#include "numweft/elementwise.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/numpy/sampled.h"
#include "numweft/products.h"
#include "numweft/runtime.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/integer_statistics.h"
#include "ops/rule_helpers.h"
#include "polynomial/correlation.h"

namespace numweft {
namespace {

/// A formula has room for this many taps, and for as many shifted views of the signal.
constexpr int64_t kMostTaps = 11;
constexpr int64_t kMostPasses = 10;
constexpr int64_t kLongSignal = 2048;

/// A number counts as a vector of one.
Tensor as_vector(std::string_view name, const Tensor& x) {
  if (x.ndim() > 1 || x.size() == 0)
    fail<ValueError>("{}: takes vectors that are not empty, not shape {}", name, x.shape());
  return x.reshape({-1});
}

/// The sum of the products of a short filter with each window of the signal, in one pass.
Tensor filtered(std::string_view name, const Tensor& taps, const Tensor& signal) {
  static MemoTable<ir::Formula> formulas;
  const int64_t length = signal.size() - taps.size() + 1;
  Tensors operands;
  for (int64_t i = 0; i < taps.size(); ++i)
    operands.insert(operands.end(), {signal[Slice{i, i + length}], taps[i]});
  const ir::Formula& formula = formulas.get(MemoKey(signal.dtype(), taps.size()), [&] {
    return ir::make_formula("correlate", std::vector(operands.size(), signal.dtype()),
                            [](const ir::Values& v) {
                              ir::Value total = v[0] * v[1];
                              for (size_t i = 2; i < v.size(); i += 2)
                                total = ir::fma(v[i], v[i + 1], total);
                              return ir::Values{total};
                            });
  });
  const auto arguments =
      MapArguments::filled(static_cast<int>(operands.size()), MapArgument::tensor());
  return apply_map(name, {&formula, {length}, arguments}, operands);
}

/// The correlation of a signal with taps that are no more than its elements.
Tensor slid(std::string_view name, const Tensor& signal, const Tensor& taps,
            const std::string& mode) {
  choice_of(name, "mode", mode, {"full", "same", "valid"});
  const DType dtype = promote(name, signal.dtype(), taps.dtype());
  const DType work = dtype == bool_ ? int64 : compute_dtype(dtype);
  const int64_t overlap = taps.size() - 1;
  const auto windows_of = [&](const Tensor& x) {
    const Tensor weights = converted(taps, work);
    const int64_t length = x.size() - overlap;
    // A few passes over a long signal cost less than a short reduction for each result.
    if (taps.size() > (length >= kLongSignal ? kMostPasses : 1) * kMostTaps) {
      return polynomial::correlated(weights.reshape({1, 1, -1}), x.reshape({1, 1, -1}))
          .reshape({-1});
    }
    Tensor total;
    for (int64_t first = 0; first < taps.size(); first += kMostTaps) {
      const Tensor some = weights[Slice{first, first + kMostTaps}];
      const Tensor part = filtered(name, some, x[Slice{first, first + length + some.size() - 1}]);
      total = first == 0 ? part : total + part;
    }
    return total;
  };
  const Tensor x = converted(signal, work);
  if (mode == "valid") return converted(windows_of(x), dtype);
  const int64_t after = mode == "full" ? overlap : overlap / 2;
  const int64_t before = mode == "full" ? overlap : overlap - after;
  return converted(windows_of(pad(x, {{before, after}})), dtype);
}

/// The powers `count`, `count - 1` and so on down to 1.
Tensor falling_powers(int64_t count, const Tensor& like) {
  return arange(count, 0, -1, {int64, like.device()});
}

}  // namespace

Tensor convolve(const Tensor& a, const Tensor& v, const std::string& mode) {
  if (v.size() > a.size()) return convolve(v, a, mode);
  return slid("convolve", as_vector("convolve", a), flip(as_vector("convolve", v)).copy(), mode);
}

Tensor correlate(const Tensor& a, const Tensor& v, const std::string& mode) {
  const Tensor first = as_vector("correlate", a);
  const Tensor second = conjugated(as_vector("correlate", v));
  return a.size() >= v.size() ? slid("correlate", first, second, mode)
                              : flip(slid("correlate", second, first, mode));
}

Tensor vander(const Tensor& x, int64_t n, bool increasing) {
  if (x.ndim() != 1) fail<ValueError>("vander: takes a vector, not shape {}", x.shape());
  if (n < 0) fail<ValueError>("vander: N is {}, but must be 0 or more", n);
  const Tensor column = expand_dims(is_floating(x.dtype()) ? x : converted(x, int64), 1);
  if (n == 0) return empty({x.size(), 0}, same_kind(column));
  const Tensor powers = cumulative_prod(broadcast_to(column, {x.size(), n - 1}), {1, {}, true});
  return increasing ? powers : flip(powers, 1);
}

Tensor polyval(const Tensor& p, const Tensor& x) {
  if (p.ndim() == 0) fail<TypeError>("polyval: the coefficients need an axis");
  if (p.shape()[0] == 0) return zeros_like(x);
  const DType dtype = promote("polyval", p.dtype(), x.dtype());
  const Tensor points = converted(x, compute_dtype(dtype));
  const Tensor terms = converted(p, points.dtype());
  Tensor total = p.shape()[0] == 1 ? zeros_like(points) + terms[0] : terms[0];
  for (int64_t i = 1; i < p.shape()[0]; ++i) total = fma(total, points, terms[i]);
  return converted(total, dtype);
}

Tensor polyder(const Tensor& p) {
  if (p.ndim() != 1) fail<ValueError>("polyder: takes a vector, not shape {}", p.shape());
  const Tensor powers = falling_powers(p.size() - 1, p);
  return p[Slice{.stop = -1}] * (is_floating(p.dtype()) ? converted(powers, p.dtype()) : powers);
}

Tensor polyint(const Tensor& p, const Operand& constant) {
  if (p.ndim() != 1) fail<ValueError>("polyint: takes a vector, not shape {}", p.shape());
  const DType dtype = statistic_dtype(p.dtype(), p.device());
  const Tensor terms = converted(p, dtype) / converted(falling_powers(p.size(), p), dtype);
  return concat({terms, zeros({1}, same_kind(terms)) + constant});
}

std::pair<Tensor, Tensor> polydiv(const Tensor& u, const Tensor& v) {
  const DType dtype = statistic_dtype(promote("polydiv", u.dtype(), v.dtype()), u.device());
  const Tensor divisor = converted(as_vector("polydiv", v), dtype);
  // Long division leaves the quotient in front of the remainder.
  const Tensor terms = as_vector("polydiv", u).astype(dtype);
  const int64_t steps = u.size() - v.size() + 1;
  if (steps <= 0) return {zeros({1}, same_kind(terms)), terms};
  for (int64_t i = 0; i < steps; ++i) {
    const Tensor factor = terms[i].copy() / divisor[0];
    terms[Slice{i + 1, i + v.size()}] -= factor * divisor[Slice{1}];
    copyto(terms[i], factor);
  }
  return {terms[Slice{0, steps}],
          v.size() == 1 ? zeros({1}, same_kind(terms)) : terms[Slice{steps}]};
}

PolyfitResult polyfit(const Tensor& x, const Tensor& y, int64_t degree,
                      const PolyfitOptions& options) {
  if (degree < 0 || degree == INT64_MAX)
    fail<ValueError>("polyfit: the degree is {}, but must be 0 or more", degree);
  if (x.ndim() != 1 || x.size() == 0 || y.ndim() < 1 || y.ndim() > 2 || y.shape()[0] != x.size())
    fail<TypeError>("polyfit: x of shape {} does not fit y of shape {}", x.shape(), y.shape());
  if (options.w && options.w->shape() != x.shape()) {
    fail<TypeError>("polyfit: w of shape {} does not fit x of shape {}", options.w->shape(),
                    x.shape());
  }
  const DType dtype = statistic_dtype(promote("polyfit", x.dtype(), y.dtype()), x.device());
  // Powers are badly conditioned, so they get all the digits that the device has.
  const DType work =
      promote("polyfit", dtype, holds_dtype(x.device(), float64) ? float64 : float32);
  const double rcond =
      options.rcond.value_or(std::max(static_cast<double>(x.size()) * finfo(float64).eps,
                                      static_cast<double>(degree + 1) * finfo(work).eps));
  const auto by_row = [&](const Tensor& vector) {
    return y.ndim() == 1 ? vector : expand_dims(vector, 1);
  };
  Tensor powers = vander(converted(x, work), degree + 1);
  Tensor heights = converted(y, work);
  if (options.w) {
    const Tensor weights = converted(*options.w, work);
    powers = powers * expand_dims(weights, 1);
    heights = heights * by_row(weights);
  }
  const Tensor norms = linalg::vector_norm(powers, {.axis = 0});
  const Tensor scales = where(norms == 0, 1, norms);
  powers = powers / scales;
  const linalg::LstsqResult fit = linalg::lstsq(powers, heights, rcond);
  PolyfitResult result{converted(fit.x / by_row(scales), dtype),
                       converted(fit.residuals, real_dtype(dtype)), fit.rank,
                       converted(fit.s, real_dtype(dtype)), rcond};
  if (options.cov) {
    // The triangle of a QR factorisation does not square the condition, as the Gram matrix would.
    const Tensor root = linalg::inv(linalg::qr(powers).r) / expand_dims(scales, 1);
    result.covariance = converted(matmul(root, conjugated(root.mT())), dtype);
  }
  return result;
}

}  // namespace numweft
