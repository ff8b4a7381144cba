// The hypergeometric functions, and Legendre's, which are cases of them.
//
// Their series cancel in too many ways to be avoided one by one. So each is summed in twice the
// precision, and in the plain one too. The error of that tells how much the first has lost.

#include "special/records.h"
#include "special/twofold.h"

namespace numweft::special {
namespace formulas {
namespace {

constexpr int kMostTerms = 20000;
/// A sum is brought down by this many bits whenever it has outgrown them.
constexpr int kScaleBits = 40;

Value size_of(const Twofold& x) { return ir::abs(x.high); }
Value ends_series(const Twofold& x) { return is_pole(x.high) & (x.low == 0); }
double negligible_in(const Twofold& x) {
  return epsilon_of(x.high) * (x.is_precise ? epsilon_of(x.high) : 1);
}

struct Series {
  Twofold sum;
  /// x times the derivative.
  Twofold slope;
  /// Both are in units of 2 to this power.
  Value exponent;
};

/// The series that has one or two parameters above, and one below.
Series summed(const std::vector<Twofold>& above, const Twofold& below, const Twofold& x) {
  const Value zero = like(x.high, 0);
  const Value one = like(x.high, 1);
  const auto found = ir::repeat(
      {always(zero), one, zero, one, zero, zero, zero, zero, zero}, kMostTerms,
      [&](Value /*going*/, Value term_high, Value term_low, Value sum_high, Value sum_low,
          Value slope_high, Value slope_low, Value exponent, Value k) {
        Twofold numerator = x;
        // Until each factor is positive and the ratio cannot reach 1, the terms may grow again.
        Value may_grow = below.high + k < 0;
        for (const Twofold& a : above) {
          numerator = numerator * (a + x.with(k));
          may_grow = may_grow | (a.high + k < 0);
        }
        const Twofold divisor = (below + x.with(k)) * x.with(k + 1);
        may_grow = may_grow | (size_of(numerator) > size_of(divisor)) | (size_of(x) > k + 1);
        const Twofold term = select(numerator.high == 0, x.with(0),
                                    x.with(term_high, term_low) * (numerator / divisor));
        const Twofold sum = x.with(sum_high, sum_low) + term;
        const Twofold slope =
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
  const Twofold power =
      Twofold::constant(sum, std::numbers::ln2, 2.3190468138462996e-17) * Twofold::of(exponent) +
      Twofold::of(logarithm);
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

/// Whether the series meets a division by 0 before `a` ends it.
Value meets_pole(Value below, Value a) { return is_pole(below) & !(is_pole(a) & (a >= below)); }

Value hyp1f1(Value a, Value b, Value x) {
  // Kummer's transformation gives a series whose terms end up with one sign.
  const Value is_turned = (x < 0) & !is_pole(a);
  const Value value = if_trustworthy(is_pole(a), select(is_turned, x, 0), [&](bool is_precise) {
    const Twofold below = Twofold::of(b, is_precise);
    return summed({select(is_turned, below - below.with(a), below.with(a))}, below,
                  below.with(select(is_turned, -x, x)));
  });
  return ir::stated(select(ir::isnan(a + x), NAN,
                           select(meets_pole(b, a) | (is_pole(b) & (a == 0)), INFINITY, value)),
                    {a, b, x}, [](const Values& v) {
                      return Values{
                          ir::unknown_slope(v[0]), ir::unknown_slope(v[1]),
                          select(v[0] == 0, 0, v[0] / v[1] * hyp1f1(v[0] + 1, v[1] + 1, v[2]))};
                    });
}

/// Carries Gauss's function from `z` to `next`, by the Taylor series that its equation gives.
Series continued(const Twofold& a, const Twofold& b, const Twofold& c, const Series& at, Value z,
                 Value next) {
  constexpr int kMostTaylorTerms = 1000;
  const Twofold one = a.with(1);
  const Twofold place = a.with(z);
  const Twofold step = a.with(next) - place;
  const Twofold reach = step / place / (one - place);
  const Twofold curvature = reach * step;
  const Twofold drift = (one - place.scaled(2)) * reach;
  const Twofold first_drift = (c - (a + b + one) * place) * reach;
  const Twofold linear = at.slope * (step / place);
  const Twofold start = at.sum + linear;
  // With fewer, a solution that is still tiny would not grow as it should.
  const Value least_terms = 8 + (size_of(a) + size_of(b) + size_of(c)) * 0.5;
  const auto found = ir::repeat(
      {always(z), at.sum.high, at.sum.low, linear.high, linear.low, start.high, start.low,
       linear.high, linear.low, like(z, 0)},
      kMostTaylorTerms,
      [&](Value /*going*/, Value older_high, Value older_low, Value last_high, Value last_low,
          Value sum_high, Value sum_low, Value slope_high, Value slope_low, Value k) {
        const Twofold n = a.with(k);
        const Twofold weighted =
            (n + a) * (n + b) * curvature / a.with(k + 1) * a.with(older_high, older_low) -
            (drift * n + first_drift) * a.with(last_high, last_low);
        const Twofold term = weighted / a.with(k + 2);
        const Twofold sum = a.with(sum_high, sum_low) + term;
        const Twofold slope = a.with(slope_high, slope_low) + weighted;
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
          a.with(found[7], found[8]) * (a.with(next) / step), at.exponent};
}

/// From `z` to `x`, each step a quarter of the way to the nearer singular point. The result keeps
/// about the size 1, so that its low part does not underflow.
Series walked(const Twofold& a, const Twofold& b, const Twofold& c, const Series& start, Value z,
              Value x) {
  constexpr int kMostSteps = 400;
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
                      from, next);
        const Value bits = ir::rint(ir::log2(size_of(there.sum) + size_of(there.slope)));
        const Twofold sum = there.sum.scaled(ir::exp2(-bits));
        const Twofold slope = there.slope.scaled(ir::exp2(-bits));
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

/// For exact parameters.
Value gauss(Twofold a, Twofold b, Twofold c, Value x) {
  constexpr int kAttempts = 4;
  const Value is_polynomial = ends_series(a) | ends_series(b);
  // Euler's transformation may give a polynomial. The walk would lose it to the other solution.
  const Value is_turned = (!is_polynomial) & (ends_series(c - a) | ends_series(c - b)) & (x < 1);
  const Value excess = (c - a - b).high;
  const Value logarithm = select(is_turned, excess * ir::log1p(-x), 0);
  const Twofold first = select(is_turned, c - a, a);
  const Twofold second = select(is_turned, c - b, b);
  // The series cancels far out. For a negative c the other solution grows as a high power of x, and
  // spoils a walk that starts close in. So it tries several places for the change.
  const Value is_series = is_polynomial | is_turned;
  const auto found = ir::repeat(
      {!ir::isnan(x + excess), like(x, NAN), select(c.high < -4, like(x, 0.625), 0.25)}, kAttempts,
      [&](Value /*going*/, Value /*last*/, Value radius) {
        const Value start = select(is_series, x, ir::minimum(ir::maximum(x, -radius), radius));
        const Value tried = if_trustworthy(is_polynomial, logarithm, [&](bool is_precise) {
          const Twofold z = Twofold::of(start, is_precise);
          const auto as_z = [&](const Twofold& y) { return z.with(y.high, y.low); };
          return walked(as_z(a), as_z(b), as_z(c), summed({as_z(first), as_z(second)}, as_z(c), z),
                        start, x);
        });
        return Values{ir::isnan(tried) & !is_series, tried,
                      select(radius > 0.3, radius - 0.1875, radius + 0.5625)};
      });
  const Value inside = found[1];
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

/// The m-th derivative of Legendre's function of degree v, over its value at 1. It is a polynomial
/// for a whole v.
template <bool kIsWhole>
Value gegenbauer(Value m, Value v, Value x) {
  constexpr int kHighestDegree = 50000;
  const auto [has_failed, last, before, degree] =
      ir::repeat({is_whole(v) & (m < v), like(x, 1), like(x, 0), m}, kHighestDegree,
                 [&](Value /*going*/, Value now, Value older, Value k) {
                   return Values{k + 1 < v, ((2 * k + 1) * x * now - (k - m) * older) / (k + m + 1),
                                 now, k + 1};
                 });
  const Value polynomial = select(has_failed | ir::isnan(x), NAN, select(m > v, 0, last));
  const Value value = kIsWhole ? polynomial
                               : where_needed(
                                     !is_whole(v),
                                     [&] {
                                       const Twofold above = Twofold::of(m + 1);
                                       return gauss(Twofold::of(m) - Twofold::of(v),
                                                    above + Twofold::of(v), above, (1 - x) * 0.5);
                                     },
                                     polynomial);
  return ir::stated(value, {m, v, x}, [](const Values& y) {
    const Value next = y[0] + 1;
    return Values{
        ir::unknown_slope(y[0]), ir::unknown_slope(y[1]),
        (y[1] - y[0]) * (y[1] + next) / (2 * next) * gegenbauer<kIsWhole>(next, y[1], y[2])};
  });
}

/// Degrees v and -v - 1 have one function.
Value upper_degree(Value v) { return select(v < -0.5, -v - 1, v); }

/// The fold of `step` over j from 1 to `count`.
Value folded(Value start, Value count, FunctionRef<Value(Value total, Value j)> step) {
  constexpr int kHighestOrder = 5000;
  const auto found = ir::repeat({count >= 1, start, like(start, 1)}, kHighestOrder,
                                [&](Value /*going*/, Value total, Value j) {
                                  return Values{j < count, step(total, j), j + 1};
                                });
  return select(found[0], NAN, found[1]);
}

Value eval_legendre(Value n, Value x) { return gegenbauer<false>(like(n, 0), upper_degree(n), x); }

Value lpmv(Value m, Value given_degree, Value x) {
  const Value v = upper_degree(given_degree);
  const Value order = ir::abs(m);
  const Value factor = folded(like(x, 1), order, [&](Value product, Value j) {
    return product * (select(m < 0, 1, (v + j) * (j - 1 - v)) / (2 * j));
  });
  // In two halves, as the power may underflow where the whole does not.
  const Value power = ir::pow((1 - x) * (1 + x), order * 0.25);
  const Value value = factor * power * gegenbauer<false>(order, v, x) * power;
  return select(is_whole(m) & ((ir::abs(x) <= 1) | (m == 0)) & !((m < -v) & is_whole(v)) &
                    (ir::isfinite(value) | (ir::abs(x) >= 1)),
                value, NAN);
}

Value sph_harm_y(Value n, Value m, Value theta, Value phi) {
  const Value order = ir::abs(m);
  const Value logarithm = folded(like(n, 0), ir::minimum(order, n), [&](Value sum, Value j) {
    return sum + ir::log((n + j) * (n - j + 1) / (4 * j * j));
  });
  // The factor goes inside the power of the sine, which it makes up for.
  const Value power =
      ir::pow(ir::abs(ir::sin(theta)) * ir::exp(logarithm / ir::maximum(2 * order, 1)), order);
  const Value size = select(m > 0, parity(m), 1) * ir::sqrt((2 * n + 1) / (4 * pi)) * power *
                     gegenbauer<true>(order, n, ir::cos(theta));
  const Value valid = select(is_whole(n) & is_whole(m), select(order > n, 0, size), NAN);
  return ir::complex(valid * ir::cos(m * phi), valid * ir::sin(m * phi));
}

Value hyp2f1(Value a, Value b, Value c, Value x) {
  return ir::stated(
      gauss(Twofold::of(a), Twofold::of(b), Twofold::of(c), x), {a, b, c, x}, [](const Values& v) {
        const Value unknown = ir::unknown_slope(v[0]);
        return Values{unknown, unknown, unknown,
                      select(v[0] * v[1] == 0, 0,
                             v[0] * v[1] / v[2] * hyp2f1(v[0] + 1, v[1] + 1, v[2] + 1, v[3]))};
      });
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, hyp1f1,
                "Of a, b and x: Kummer's confluent hypergeometric function.");
NUMWEFT_SPECIAL(NUMWEFT_RECORD, hyp2f1, "Of a, b, c and x: Gauss's hypergeometric function.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, eval_legendre,
                "Of n and x: Legendre's function of degree n.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, lpmv,
                "Of m, v and x: the associated Legendre function of whole order m and degree v.");
NUMWEFT_SPECIAL(NUMWEFT_RECORD, sph_harm_y,
                "Of n, m, the polar angle and the azimuth: the spherical harmonic.");

Tensor hyp2f1(const Operand& a, const Operand& b, const Operand& c, const Operand& x,
              const OutOptions& options) {
  return apply_elementwise(hyp2f1_record, {{a, b, c, x}}, out_of(options));
}

Tensor sph_harm_y(const Operand& n, const Operand& m, const Operand& theta, const Operand& phi,
                  const OutOptions& options) {
  return apply_elementwise(sph_harm_y_record, {{n, m, theta, phi}}, out_of(options));
}

}  // namespace numweft::special
