// The error function, the gamma function, and their kin.

#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

/// From here on, Stirling's series reaches double precision.
constexpr int kLarge = 10;
/// B(2k) / (2k (2k - 1)), where B are Bernoulli's numbers.
constexpr std::array kStirling{1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                               1.0 / 1188, -691.0 / 360360, 1.0 / 156,  -3617.0 / 122400};
constexpr double kHalfLogTwoPi = 0.91893853320467274;
constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;

/// The sum over k of weight(k) times the coefficient, over x to the power 2k.
Value stirling_sum(Value x, FunctionRef<Value(int)> weight) {
  const Value inverse_square = 1 / x / x;
  Value sum = like(x, 0);
  for (int k = is_double(x) ? 7 : 2; k >= 0; --k)
    sum = ir::fma(sum, inverse_square, weight(k) * kStirling[k]);
  return sum;
}

Value stirling_series(Value x) {
  const Value inverse = 1 / x;
  Value sum = like(x, kStirling[is_double(x) ? 7 : 2]);
  for (int k = is_double(x) ? 6 : 1; k >= 0; --k)
    sum = ir::fma(sum, inverse * inverse, kStirling[k]);
  return sum * inverse;
}

/// Converts a Chebyshev series to powers of twice its variable, since Horner's rule takes half the
/// operations of Clenshaw's. Empty unless the first term dominates, as the terms would otherwise
/// cancel.
std::vector<double> as_powers(std::span<const double> terms) {
  std::vector<long double> sums(terms.size());
  // Twice the polynomials, starting from those of degree 0 and 1.
  std::vector<long double> current(terms.size() + 2);
  std::vector<long double> next = current;
  current[0] = 2;
  next[1] = 1;
  for (const double term : terms) {
    for (size_t k = 0; k < sums.size(); ++k) sums[k] += term * current[k] / 2;
    for (size_t k = 0; k < current.size(); ++k) current[k] = (k > 0 ? next[k - 1] : 0) - current[k];
    std::swap(current, next);
  }
  long double rest = 0;
  for (size_t k = 1; k < sums.size(); ++k)
    rest += std::ldexp(std::abs(sums[k]), static_cast<int>(k));
  return 2 * rest < std::abs(sums[0]) ? std::vector<double>(sums.begin(), sums.end())
                                      : std::vector<double>();
}

/// π times the distance from the nearest integer. Reducing first keeps a sine accurate near its
/// zeros.
Value half_turns(Value x) { return (x - ir::rint(x)) * pi; }

Value positive_gammaln(Value x) {
  const Value whole = ir::floor(x);
  const Value t = x - whole;
  // Single precision reaches Stirling's series sooner.
  const int large = is_double(x) ? kLarge : 4;
  Value product = like(x, 1);
  for (int k = 1; k < large - 1; ++k) product = select(whole > k, product * (x - k), product);
  const Value is_small = x < large;
  const Value logarithm = ir::log(select((whole == 0) | !is_small, x, product));
  return where_needed(
      !is_small,
      [&] { return ir::fma(x - 0.5, logarithm - 1, stirling_series(x) + (kHalfLogTwoPi - 0.5)); },
      log_factorial(t) + select(whole == 0, -logarithm, logarithm));
}

// It has no loop and no fit, so the chain rule gives its derivatives.
Value digamma(Value x) {
  const Value is_negative = x < 0;
  const Value y = select(is_negative, 1 - x, x);
  const Value far = y + kLarge;
  Value result = ir::log(far) -
                 (0.5 + stirling_sum(far, [&](int k) { return like(x, 2 * k + 1); }) / far) / far;
  for (int k = kLarge - 1; k >= 0; --k) result = result - 1 / (k == 0 ? y : y + k);
  // The derivatives of 1 / tan would cancel where the tangent has a pole.
  const Value angle = half_turns(select(is_negative, x, 0.25));
  const Value reflection = pi * ir::cos(angle) / ir::sin(angle);
  return select(is_negative, select(is_whole(x), NAN, result - reflection), result);
}

Value gamma(Value x) {
  constexpr double kBeyondRange = 190;
  const Value bounded = ir::minimum(ir::maximum(x, -kBeyondRange - 0.5), kBeyondRange);
  const Value is_low = bounded < 1;
  // The recurrence Γ(x + 1) = x Γ(x) leads to x from the interval from 1 to 2. Dividing by one
  // factor at a time lets the result underflow gradually.
  const Value value = ir::repeat(
      {always(x), ir::exp(log_factorial(bounded - ir::floor(bounded))),
       select(is_low, bounded, bounded - ir::floor(bounded) + 1)},
      kBeyondRange + 3, [&](Value /*going*/, Value product, Value factor) {
        const Value counts = factor < select(is_low, 1, bounded - 0.5);
        const Value last = is_low & (factor >= 0);
        return Values{counts & !last,
                      select(counts, select(is_low, product / factor, product * factor), product),
                      factor + 1};
      })[1];
  return ir::with_derivative(select((x < 0) & is_whole(x), NAN, value), {x},
                             [](const Values& v) { return Values{gamma(v[0]) * digamma(v[0])}; });
}

/// ψ(a + b) - ψ(a). For positive arguments it is taken term by term, as it cancels for a small b.
Value digamma_rise(Value given_a, Value given_b) {
  const Value is_positive = (given_a > 0) & (given_b > 0);
  const Value a = select(is_positive, given_a, 1);
  const Value b = select(is_positive, given_b, 1);
  const Value far = a + kLarge;
  const Value growth = ir::log1p(b / far);
  const Value series =
      stirling_sum(far, [&](int k) { return ir::expm1(growth * (-2 * k - 2)) * (2 * k + 1); });
  Value rise = growth + (0.5 * (b / (far + b)) - series / far) / far;
  for (int k = kLarge - 1; k >= 0; --k) rise = rise + b / (a + b + k) / (a + k);
  return select(is_positive, rise, digamma(given_a + given_b) - digamma(given_a));
}

/// log B(a, b) for positive numbers, less the logarithm of the root in Stirling's formula.
Value beta_exponent(Value a, Value b) {
  const Value small = ir::minimum(a, b);
  const Value large = ir::maximum(a, b);
  return small * ir::log(small / (a + b)) - large * ir::log1p(small / large) +
         (stirling_error(a) + stirling_error(b) - stirling_error(a + b));
}

Value betaln(Value a, Value b) {
  const Value small = ir::minimum(a, b);
  const Value large = ir::maximum(a, b);
  const Value sum = a + b;
  const Value positive =
      select(ir::isinf(large), -INFINITY,
             beta_exponent(a, b) + 0.5 * (ir::log(2 * pi * (sum / large)) - ir::log(small)));
  const Value value = where_needed(
      small <= 0,
      [&] {
        // The poles of Γ(small) and Γ(sum) may cancel.
        const Value cancels = is_pole(small) & is_pole(sum) & (large > 0);
        return select((is_pole(small) | is_pole(large)) & !cancels, INFINITY,
                      gammaln(select(cancels, 1 - sum, small)) + gammaln(large) -
                          gammaln(select(cancels, 1 - small, sum)));
      },
      positive);
  return ir::with_derivative(value, {a, b}, [](const Values& v) {
    return Values{-digamma_rise(v[0], v[1]), -digamma_rise(v[1], v[0])};
  });
}

Value beta(Value a, Value b) {
  const Value small = ir::minimum(a, b);
  const Value large = ir::maximum(a, b);
  const Value sum = a + b;
  const Value exponent = beta_exponent(a, b);
  const Value positive = select(
      ir::isinf(large), 0, ir::exp(exponent) * ir::sqrt(2 * pi * (sum / large)) / ir::sqrt(small));
  const Value value = where_needed(
      small <= 0,
      [&] {
        // The poles of Γ(small) and Γ(sum) may cancel.
        const Value cancels = is_pole(small) & is_pole(sum) & (large > 0);
        const Value ratio = gamma_ratio(select(cancels, 1 - sum, small), large,
                                        select(cancels, 1 - small, sum), like(a, 1));
        return select(cancels, parity(large) * ratio,
                      select(is_pole(small) | is_pole(large), INFINITY, ratio));
      },
      positive);
  return ir::with_derivative(value, {a, b}, [](const Values& v) {
    const Value negated = -beta(v[0], v[1]);
    return Values{negated * digamma_rise(v[0], v[1]), negated * digamma_rise(v[1], v[0])};
  });
}

/// The derivative of erf. The argument is bounded so that higher derivatives are 0 at infinity, not
/// NaN.
Value erf_slope(Value x) {
  const Value bounded = select(ir::abs(x) > 40, 40, x);
  return ir::exp(-(bounded * bounded)) * kErfSlope;
}

Value erf(Value x) {
  const Value size = ir::abs(x);
  // erfc is subtracted from 1, so a rough value will do. In single precision it is negligible past
  // the end of the fit.
  const Value bounded = select(size > tables::kLogErfc.high, tables::kLogErfc.high, size);
  const Value rest = is_double(x)
                         ? ir::erfc(size)
                         : ir::exp(ir::fma(-bounded, bounded, fitted(tables::kLogErfc, bounded)));
  const Value value = select(size < 1, x * fitted(tables::kErf, x * x), ir::copysign(1 - rest, x));
  return ir::with_derivative(value, {x}, [](const Values& v) { return Values{erf_slope(v[0])}; });
}

Value erfinv(Value y) {
  // Winitzki's estimate has three digits, and each of Halley's steps triples them.
  constexpr double kShape = 0.147;
  const Value size = ir::abs(y);
  const Value depth = -ir::log((1 - size) * (1 + size));
  const Value middle = 2 / (pi * kShape) - depth * 0.5;
  Value x = select(size < 0.05, size / kErfSlope,
                   ir::sqrt(ir::sqrt(middle * middle + depth / kShape) - middle));
  for (int step = 0; step < (is_double(y) ? 3 : 2); ++step) {
    const Value excess =
        select(size < 0.5, x * fitted(tables::kErf, x * x) - size, (1 - size) - ir::erfc(x));
    x = x - excess / (ir::exp(-(x * x)) * kErfSlope + x * excess);
  }
  return ir::with_derivative(
      ir::copysign(select(size == 1, INFINITY, x), y), {y},
      [](const Values& v) { return Values{ir::exp(erfinv(v[0]) * erfinv(v[0])) / kErfSlope}; });
}

}  // namespace

Value fitted(const tables::Fit& fit, Value x) {
  const double largest =
      std::abs(std::ranges::max(fit.terms, {}, [](double term) { return std::abs(term); }));
  const double* last = fit.terms.end() - 1;
  while (std::abs(*last) < largest * epsilon_of(x) / 8) --last;
  const Value twice =
      ir::fma(x, 4 / (fit.high - fit.low), -2 * (fit.high + fit.low) / (fit.high - fit.low));
  if (const std::vector<double> powers = as_powers({fit.terms.begin(), last + 1});
      !powers.empty()) {
    Value sum = like(x, powers.back());
    for (size_t k = powers.size() - 1; k-- > 0;) sum = ir::fma(sum, twice, powers[k]);
    return sum;
  }
  // Clenshaw's recurrence.
  Value current = like(x, *last);
  Value later = like(x, 0);
  while (--last != fit.terms.begin())
    later = std::exchange(current, ir::fma(twice, current, *last - later));
  return ir::fma(twice * 0.5, current, *last - later);
}

Value sign_of_gamma(Value x) { return select(x < 0, parity(ir::floor(x)), 1); }

Value log_factorial(Value t) { return t * (t - 1) * fitted(tables::kLogGamma, t); }

Value gammaln(Value x) {
  const Value of_size = positive_gammaln(ir::abs(x)) + 0;
  const Value value = where_needed(
      x < 0,
      [&] {
        return select(
            ir::isinf(x), x,
            -ir::log(ir::abs(x)) - ir::log(ir::abs(ir::sin(half_turns(x))) / pi) - of_size);
      },
      of_size);
  return ir::with_derivative(value, {x}, [](const Values& v) { return Values{digamma(v[0])}; });
}

Value stirling_error(Value x) {
  const Value small = ir::minimum(x, kLarge);
  return select(
      x < kLarge,
      ir::with_derivative(
          positive_gammaln(small), {small}, [](const Values& v) { return Values{digamma(v[0])}; }) -
          ((small - 0.5) * ir::log(small) - small + kHalfLogTwoPi),
      stirling_series(ir::maximum(x, 1)));
}

Value log_rising(Value a, Value b) {
  const Value far = a + kLarge;
  const Value growth = ir::log1p(b / far);
  const Value series =
      stirling_sum(far, [&](int k) { return ir::expm1(growth * (-2 * k - 1)); }) / far;
  // The product of 1 + b / (a + k), less 1.
  Value excess = like(a, 0);
  for (int k = 0; k < kLarge; ++k) excess = excess + (excess + 1) * (b / (a + k));
  return ((far - 0.5) * growth - b) + b * ir::log(far + b) + series - ir::log1p(excess);
}

Value deviance(Value k, Value mean, Value excess) {
  // With v = excess / (k + mean), the logarithm is 2 atanh v, whose first term cancels.
  const Value v = excess / (k + mean);
  Value series = like(k, 0);
  for (int power = is_double(k) ? 33 : 15; power >= 3; power -= 2)
    series = ir::fma(series, v * v, 1.0 / power);
  const Value ratio = k / mean;
  const Value is_out_of_range = ir::isinf(ratio) | (ratio < finfo(k.type()).smallest_normal);
  const Value logarithm = select(is_out_of_range, ir::log(k) - ir::log(mean), ir::log(ratio));
  return select(ir::abs(v) < 1.0 / 3, v * (excess + 2 * k * (v * v) * series),
                k * logarithm - excess);
}

Value gamma_ratio(Value a, Value b, Value c, Value d) {
  const Value size = ir::exp((gammaln(a) - gammaln(c)) + (gammaln(b) - gammaln(d)));
  return size * sign_of_gamma(a) * sign_of_gamma(b) * sign_of_gamma(c) * sign_of_gamma(d);
}

}  // namespace formulas

// These three are accurate enough in any precision.
NUMWEFT_DEFINE_UNARY(erf, .area = "special", .doc = "The error function.",
                     .dtypes = Dtypes::kRealFloating, .value = Evaluated<formulas::erf, false>());
NUMWEFT_DEFINE_UNARY(
    erfc, .area = "special", .doc = "1 - erf(x), with all its digits.",
    .dtypes = Dtypes::kRealFloating, .value = [](ir::Value x) { return ir::erfc(x); },
    .derivative = [](ir::Value x) { return -formulas::erf_slope(x); });
NUMWEFT_DEFINE_UNARY(gammaln, .area = "special", .doc = "The logarithm of the magnitude of gamma.",
                     .dtypes = Dtypes::kRealFloating,
                     .value = Evaluated<formulas::gammaln, false>());

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, erfinv, "The inverse of erf.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, gamma, "The gamma function.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, digamma, "The derivative of gammaln.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, betaln, "log(abs(beta(x1, x2))), without underflow.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, beta, "gamma(a) gamma(b) / gamma(a + b).");

}  // namespace numweft::special
