// The hypergeometric functions.
//
// Their series cancel in too many ways to be avoided one by one. So each is summed both in
// double-double and in plain arithmetic, and the plain sum's error shows how many digits the
// precise one has lost.

#include "special/hypergeometric.h"

#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

constexpr int kMostTerms = 20000;
/// To avoid overflow, a sum is scaled down by 2 to this power whenever a term exceeds that.
constexpr int kScaleBits = 40;

Value size_of(const DoubleDouble& x) { return ir::abs(x.high); }
Value ends_series(const DoubleDouble& x) { return is_pole(x.high) & (x.low == 0); }
double negligible_in(const DoubleDouble& x) {
  return epsilon_of(x.high) * (x.is_precise ? epsilon_of(x.high) : 1);
}

struct Series {
  DoubleDouble sum;
  /// x times the derivative.
  DoubleDouble slope;
  /// Both are in units of 2 to this power.
  Value exponent;
};

/// Sums the series of ₁F₁ or ₂F₁, which has one or two parameters in the numerator, and one in the
/// denominator.
Series summed(const std::vector<DoubleDouble>& above, const DoubleDouble& below,
              const DoubleDouble& x) {
  const Value zero = like(x.high, 0);
  const Value one = like(x.high, 1);
  const auto found = ir::repeat(
      {always(zero), one, zero, one, zero, zero, zero, zero, zero}, kMostTerms,
      [&](Value /*going*/, Value term_high, Value term_low, Value sum_high, Value sum_low,
          Value slope_high, Value slope_low, Value exponent, Value k) {
        DoubleDouble numerator = x;
        // Until each factor is positive and the ratio cannot reach 1, the terms may grow again.
        Value may_grow = below.high + k < 0;
        for (const DoubleDouble& a : above) {
          numerator = numerator * (a + x.with(k));
          may_grow = may_grow | (a.high + k < 0);
        }
        const DoubleDouble divisor = (below + x.with(k)) * x.with(k + 1);
        may_grow = may_grow | (size_of(numerator) > size_of(divisor)) | (size_of(x) > k + 1);
        const DoubleDouble term = select(numerator.high == 0, x.with(0),
                                         x.with(term_high, term_low) * (numerator / divisor));
        const DoubleDouble sum = x.with(sum_high, sum_low) + term;
        const DoubleDouble slope =
            above.size() == 1 ? x.with(0) : x.with(slope_high, slope_low) + term * x.with(k + 1);
        const Value is_large = size_of(term) > std::ldexp(1.0, kScaleBits);
        const Value factor = select(is_large, std::ldexp(1.0, -kScaleBits), one);
        const Value least =
            above.size() == 1 ? size_of(sum) : ir::minimum(size_of(sum), size_of(slope) / (k + 1));
        const Value goes_on =
            (size_of(term) > 0) & (may_grow | (size_of(term) > least * negligible_in(x)));
        return Values{goes_on,
                      term.high * factor,
                      term.low * factor,
                      sum.high * factor,
                      sum.low * factor,
                      slope.high * factor,
                      slope.low * factor,
                      exponent + select(is_large, kScaleBits, zero),
                      k + 1};
      });
  return {x.with(select(found[0], NAN, found[3]), found[4]), x.with(found[5], found[6]), found[7]};
}

/// sum * 2 to the `exponent` * exp(logarithm), where the parts alone may overflow.
Value unscaled(Value sum, Value exponent, Value logarithm) {
  const DoubleDouble power =
      DoubleDouble::constant(sum, std::numbers::ln2, 2.3190468138462996e-17) *
          DoubleDouble::of(exponent) +
      DoubleDouble::of(logarithm);
  const Value root = ir::exp(power.high * 0.5);
  return rounded(sum * (power.low + 1) * root) * root;
}

/// The sum times exp(logarithm), or NaN if it has lost too many digits. A polynomial may be exactly
/// 0, and then only its absolute error can be small.
Value if_trustworthy(Value is_polynomial, Value logarithm,
                     FunctionRef<Series(bool is_precise)> compute) {
  const Series precise = compute(true);
  const Series plain = compute(false);
  const Value error =
      ir::abs(plain.sum.high * ir::exp2(plain.exponent - precise.exponent) - precise.sum.high);
  const Value allowed =
      size_of(precise.sum) * (is_double(error) ? 64 : 2) +
      select(is_polynomial, 64 * epsilon_of(error) * ir::exp2(-precise.exponent), like(error, 0));
  return select(error <= allowed, unscaled(precise.sum.high, precise.exponent, logarithm), NAN);
}

/// A series that ends after term `degree`, where its terms would cancel too much. The recurrence in
/// the degree is (c + k) F(k + 1) = p F(k) - q F(k - 1), and `factors` gives p and q for k. The
/// result is times exp(logarithm).
Value by_degree(Value degree, Value c, Value logarithm,
                FunctionRef<std::pair<DoubleDouble, DoubleDouble>(const DoubleDouble&)> factors) {
  constexpr int kHighestDegree = 1 << 20;
  const Value zero = like(c, 0);
  return if_trustworthy(!always(c), logarithm, [&](bool is_precise) {
    const DoubleDouble below = DoubleDouble::of(c, is_precise);
    const auto found = ir::repeat(
        {(degree > 0) & (degree <= kHighestDegree), like(c, 1), zero, zero, zero, zero, zero},
        kHighestDegree,
        [&](Value /*going*/, Value high, Value low, Value older_high, Value older_low,
            Value exponent, Value k) {
          const auto [p, q] = factors(below.with(k));
          const DoubleDouble next =
              (p * below.with(high, low) - q * below.with(older_high, older_low)) /
              (below + below.with(k));
          const Value size = size_of(next) + ir::abs(high);
          const Value bits = select(size > 0, ir::rint(ir::log2(size)), 0);
          const Value factor = ir::exp2(-bits);
          return Values{k + 1 < degree, next.high * factor, next.low * factor,
                        high * factor,  low * factor,       exponent + bits,
                        k + 1};
        });
    return Series{below.with(select(found[6] == degree, found[1], NAN), found[2]), below.with(0),
                  found[5]};
  });
}

/// Kummer's function at -distance, times exp(logarithm), by its asymptotic series. `rest` is b - a.
Value far_kummer(Value a, Value b, Value rest, Value distance, Value logarithm) {
  constexpr int kTerms = 64;
  const auto found = ir::repeat(
      {always(a), like(a, 1), like(a, 1), like(a, 0)}, kTerms,
      [&](Value /*going*/, Value sum, Value term, Value k) {
        const Value next = term * ((a + k) * ((k + 1 - rest) / distance) / (k + 1));
        return Values{ir::abs(next) > ir::abs(sum) * (epsilon_of(a) / 16), sum + next, next, k + 1};
      });
  return select(found[0], NAN, found[1]) * sign_of_gamma(b) * sign_of_gamma(rest) *
         ir::exp(gammaln(b) - gammaln(rest) - a * ir::log(distance) + logarithm);
}

/// Whether the series meets a division by 0 before `a` ends it.
Value meets_pole(Value below, Value a) { return is_pole(below) & !(is_pole(a) & (a >= below)); }

Value hyp1f1(Value a, Value b, Value x) {
  // For negative x, Kummer's transformation gives a series whose terms eventually have one sign.
  const Value is_turned = (x < 0) & !is_pole(a);
  // The same transformation takes a large positive x to a negative one.
  const Value leading = select(x < 0, a, b - a);
  const Value rest = select(x < 0, b - a, a);
  const Value is_far = (ir::abs(x) > kMostTerms / 2) & ir::isfinite(x) & (!is_pole(a)) &
                       (!is_pole(rest)) &
                       ((ir::abs(leading) + 1) * (ir::abs(rest) + 1) < 2 * ir::abs(x));
  const Value by_series = if_trustworthy(is_pole(a), select(is_turned, x, 0), [&](bool is_precise) {
    const DoubleDouble below = DoubleDouble::of(b, is_precise);
    return summed({select(is_turned, below - below.with(a), below.with(a))}, below,
                  below.with(select(is_far, 0, select(is_turned, -x, x))));
  });
  const DoubleDouble above = select(is_turned, two_sum(b, -a), DoubleDouble::of(a));
  const Value near = where_needed(
      ir::isnan(by_series) & ends_series(above),
      [&] {
        return by_degree(-above.high, b, select(is_turned, x, 0), [&](const DoubleDouble& k) {
          return std::pair(k.scaled(2) + k.with(b) - k.with(select(is_turned, -x, x)), k);
        });
      },
      by_series);
  const Value value = where_needed(
      is_far, [&] { return far_kummer(leading, b, rest, ir::abs(x), ir::maximum(x, 0)); }, near);
  return ir::with_derivative(
      select(ir::isnan(a + x), NAN,
             select(meets_pole(b, a) | (is_pole(b) & (a == 0)), INFINITY, value)),
      {a, b, x}, [](const Values& v) {
        // Once a polynomial has become a constant, its parameters stay at 0 and 1.
        const Value ends = (v[0] == 0) | (v[0] == -1);
        return Values{ir::unknown_partial(v[0]), ir::unknown_partial(v[1]),
                      select(v[0] == 0, 0, v[0] / v[1]) *
                          hyp1f1(select(ends, 0, v[0] + 1), select(ends, 1, v[1] + 1), v[2])};
      });
}

/// Analytic continuation of ₂F₁ from `z` to `target`, by the Taylor series that its differential
/// equation gives.
Series continued(const DoubleDouble& a, const DoubleDouble& b, const DoubleDouble& c,
                 const Series& at, Value z, const DoubleDouble& target) {
  constexpr int kMostTaylorTerms = 1000;
  const DoubleDouble one = a.with(1);
  const DoubleDouble place = a.with(z);
  const DoubleDouble step = a.with(target.high) - place + a.with(target.low);
  const DoubleDouble reach = step / place / (one - place);
  const DoubleDouble curvature = reach * step;
  const DoubleDouble drift = (one - place.scaled(2)) * reach;
  const DoubleDouble first_drift = (c - (a + b + one) * place) * reach;
  const DoubleDouble linear = at.slope * (step / place);
  const DoubleDouble start = at.sum + linear;
  // With fewer, a solution that is still tiny would not grow as it should.
  const Value least_terms = 8 + (size_of(a) + size_of(b) + size_of(c)) * 0.5;
  const auto found = ir::repeat(
      {always(z), at.sum.high, at.sum.low, linear.high, linear.low, start.high, start.low,
       linear.high, linear.low, like(z, 0)},
      kMostTaylorTerms,
      [&](Value /*going*/, Value older_high, Value older_low, Value last_high, Value last_low,
          Value sum_high, Value sum_low, Value slope_high, Value slope_low, Value k) {
        const DoubleDouble n = a.with(k);
        const DoubleDouble weighted =
            (n + a) * (n + b) * curvature / a.with(k + 1) * a.with(older_high, older_low) -
            (drift * n + first_drift) * a.with(last_high, last_low);
        const DoubleDouble term = weighted / a.with(k + 2);
        const DoubleDouble sum = a.with(sum_high, sum_low) + term;
        const DoubleDouble slope = a.with(slope_high, slope_low) + weighted;
        return Values{(k < least_terms) |
                          (size_of(term) + ir::abs(last_high) > size_of(slope) * negligible_in(a)),
                      last_high,
                      last_low,
                      term.high,
                      term.low,
                      sum.high,
                      sum.low,
                      slope.high,
                      slope.low,
                      k + 1};
      });
  return {a.with(select(found[0], NAN, found[5]), found[6]),
          a.with(found[7], found[8]) * (a.with(target.high) / step), at.exponent};
}

/// Continues ₂F₁ from `z` to `end`, in steps of a quarter of the distance to the nearer singular
/// point. The result is rescaled to about 1, so that its low part does not underflow.
Series walked(const DoubleDouble& a, const DoubleDouble& b, const DoubleDouble& c,
              const Series& start, Value z, const DoubleDouble& end) {
  constexpr int kMostSteps = 400;
  const Value x = end.high;
  const auto found = ir::repeat(
      {(z != x) & (x < 1), start.sum.high, start.sum.low, start.slope.high, start.slope.low,
       start.exponent, z},
      kMostSteps,
      [&](Value /*going*/, Value sum_high, Value sum_low, Value slope_high, Value slope_low,
          Value exponent, Value from) {
        const Value further = select(x < 0, ir::maximum(from * 1.25, x),
                                     ir::minimum(from + ir::minimum(from, 1 - from) * 0.25, x));
        const Value next = select(further == from, x, further);
        const Series there =
            continued(a, b, c, {a.with(sum_high, sum_low), a.with(slope_high, slope_low), exponent},
                      from, {next, select(next == x, end.low, 0)});
        const Value bits = ir::rint(ir::log2(size_of(there.sum) + size_of(there.slope)));
        const DoubleDouble sum = there.sum.scaled(ir::exp2(-bits));
        const DoubleDouble slope = there.slope.scaled(ir::exp2(-bits));
        return Values{(next != x) & ir::isfinite(bits),
                      sum.high,
                      sum.low,
                      slope.high,
                      slope.low,
                      exponent + bits,
                      next};
      });
  return {a.with(select(found[0], NAN, found[1]), found[2]), start.slope, found[5]};
}

}  // namespace

Value gauss(const DoubleDouble& a, const DoubleDouble& b, const DoubleDouble& c,
            const DoubleDouble& argument) {
  constexpr int kAttempts = 4;
  const Value x = argument.high;
  const Value is_polynomial = ends_series(a) | ends_series(b);
  const Value excess = (c - a - b).high;
  // Euler's transformation is used if it gives a polynomial, which continuation would lose to the
  // equation's other solution. If the function is a polynomial already, the transformation factors
  // out its root at 1, near which the terms cancel.
  const Value is_turned = (ends_series(c - a) | ends_series(c - b)) &
                          select(is_polynomial, (excess > 0) & (x != 1) & !is_pole(c.high), x < 1);
  const Value logarithm =
      select(is_turned, excess * select(x < 1, ir::log1p(-x), ir::log(x - 1)), 0);
  const DoubleDouble first = select(is_turned, c - a, a);
  const DoubleDouble second = select(is_turned, c - b, b);
  // The series cancels for large |x|. For a negative c, the other solution grows as a high power of
  // x, and spoils a continuation that starts near 0. So several radii are tried for the switch from
  // one to the other.
  const Value is_series = is_polynomial | is_turned;
  const auto found = ir::repeat(
      {!ir::isnan(x + excess), like(x, NAN), select(c.high < -4, like(x, 0.625), 0.25)}, kAttempts,
      [&](Value /*going*/, Value /*last*/, Value radius) {
        const Value start = select(is_series, x, ir::minimum(ir::maximum(x, -radius), radius));
        const Value tried = if_trustworthy(is_polynomial, logarithm, [&](bool is_precise) {
          const DoubleDouble z = DoubleDouble::of(start, is_precise);
          const auto as_z = [&](const DoubleDouble& y) { return z.with(y.high, y.low); };
          return walked(as_z(a), as_z(b), as_z(c), summed({as_z(first), as_z(second)}, as_z(c), z),
                        start, argument);
        });
        return Values{ir::isnan(tried) & !is_series, tried,
                      select(radius > 0.3, radius - 0.1875, radius + 0.5625)};
      });
  const Value inside = found[1] * select(is_turned & (x > 1), parity(excess), 1);
  const Value value = where_needed(
      (!is_polynomial) & (x >= 1) & !ir::isnan(excess),
      [&] {
        return select((x == 1) & (excess > 0),
                      gamma_ratio(c.high, excess, (c - a).high, (c - b).high), INFINITY);
      },
      inside);
  return select(meets_pole(c.high, a.high) & meets_pole(c.high, b.high) & (x != 0), INFINITY,
                value);
}

namespace {

Value hyp2f1(Value a, Value b, Value c, Value x) {
  const Value by_series =
      gauss(DoubleDouble::of(a), DoubleDouble::of(b), DoubleDouble::of(c), DoubleDouble::of(x));
  const Value a_ends_first = is_pole(a) & !(is_pole(b) & (b > a));
  const Value other = select(a_ends_first, b, a);
  const Value value = where_needed(
      ir::isnan(by_series) & (is_pole(a) | is_pole(b)),
      [&] {
        return by_degree(-select(a_ends_first, a, b), c, like(x, 0), [&](const DoubleDouble& k) {
          return std::pair(k.scaled(2) + k.with(c) - (k + k.with(other)) * k.with(x),
                           k * (k.with(1) - k.with(x)));
        });
      },
      by_series);
  return ir::with_derivative(value, {a, b, c, x}, [](const Values& v) {
    const Value unknown = ir::unknown_partial(v[0]);
    // The derivatives of a constant keep its parameters, and so stay finite.
    const Value is_constant = (v[0] == 0) | (v[1] == 0);
    const Value step = select(is_constant, 0, like(v[0], 1));
    const Value next = hyp2f1(v[0] + step, v[1] + step, v[2] + step, v[3]);
    // Where the series diverges at 1, the function is +infinity, as in SciPy, whatever its sign.
    const Value sign =
        select((v[3] == 1) & ir::isinf(next),
               sign_of_gamma(v[0] + 1) * sign_of_gamma(v[1] + 1) * sign_of_gamma(v[2] + 1), 1);
    return Values{unknown, unknown, unknown,
                  select(is_constant, 0, v[0] * v[1] / v[2]) * sign * next};
  });
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, hyp1f1, "Kummer's confluent hypergeometric function.",
                Widening::kWherePossible);
NUMWEFT_SPECIAL(NUMWEFT_RECORD, hyp2f1, "Gauss's hypergeometric function.",
                Widening::kWherePossible);

Tensor hyp2f1(const Operand& a, const Operand& b, const Operand& c, const Operand& x,
              const OutOptions& options) {
  return apply_elementwise(hyp2f1_record, {{a, b, c, x}}, out_of(options));
}

}  // namespace numweft::special
