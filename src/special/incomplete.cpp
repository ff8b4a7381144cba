// The incomplete gamma and beta functions, and their inverses.

#include "special/densities.h"
#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

/// The number of terms needed grows as the square root of the parameters. Past this many, the
/// result is NaN.
constexpr int kMostTerms = 4000;
/// For larger parameters than this, a tail that starts near the mean is found by quadrature
/// instead.
constexpr double kLargeParameter = 1000;

/// The probability on each side of x, both to full relative accuracy, and x times the density.
struct Tails {
  Value lower;
  Value upper;
  Value slope;
};

/// The sum of first, first * ratio(1), and so on, each term times weight(n).
Value series(Value needed, Value first, FunctionRef<Value(Value)> ratio,
             FunctionRef<Value(Value)> weight) {
  const auto [has_failed, sum, last, count] =
      ir::repeat({needed, like(first, 0), first, like(first, 1)}, kMostTerms,
                 [&](Value /*going*/, Value total, Value term, Value n) {
                   const Value added = term * weight(n);
                   return Values{ir::abs(added) > ir::abs(total) * (epsilon_of(n) / 16),
                                 total + added, term * ratio(n), n + 1};
                 });
  return select(has_failed, NAN, sum);
}

/// first + a(1) / (b(1) + a(2) / (b(2) + ...)), by Lentz's method.
Value continued_fraction(Value needed, Value first,
                         FunctionRef<std::pair<Value, Value>(Value)> terms) {
  const auto found =
      ir::repeat({needed, first, first, like(first, 0), like(first, 1)}, kMostTerms,
                 [&](Value /*going*/, Value value, Value above, Value below, Value n) {
                   const auto [a, b] = terms(n);
                   const Value next_above = b + a / above;
                   const Value next_below = 1 / (b + a * below);
                   const Value factor = next_above * next_below;
                   return Values{ir::abs(factor - 1) > epsilon_of(n), value * factor, next_above,
                                 next_below, n + 1};
                 });
  return select(found[0], NAN, found[1]);
}

/// A tail probability and its complement. Where `is_small`, for a parameter below 1, both come from
/// the tail's logarithm, which keeps a complement near 0 accurate.
std::pair<Value, Value> with_rest(Value share, Value is_small, FunctionRef<Value()> logarithm_of) {
  const Value logarithm = where_needed(is_small, logarithm_of, share);
  return {select(is_small, ir::exp(logarithm), share),
          select(is_small, -ir::expm1(logarithm), 1 - share)};
}

/// How much the logarithm of xᵃ⁻¹ exp(-x) grows from x to (1 + u) x, where `excess` is a - x.
Value log_growth(Value a, Value excess, Value u) {
  return (excess - 1) * u - (a - 1) * deviance(like(u, 1), 1 + u, -u);
}

/// The integral of exp(exponent(t)) over positive t. The integrand is nearly the tail of a normal
/// density of that variance, from `distance` beyond its mean. This is the double-exponential rule:
/// the trapezoidal rule in s, where t is proportional to exp(s - exp(-s)).
Value tail_integral(Value needed, Value variance, Value distance,
                    FunctionRef<Value(Value)> exponent) {
  constexpr int kMostPoints = 128;
  const double step = is_double(variance) ? 0.09375 : 0.1875;
  const double first = is_double(variance) ? -3.75 : -3;
  const Value width = variance / (ir::sqrt(variance) + ir::abs(distance));
  const auto found =
      ir::repeat({needed, like(width, 0), like(width, first)}, kMostPoints,
                 [&](Value /*going*/, Value sum, Value s) {
                   const Value t = ir::exp(s - ir::exp(-s));
                   const Value term = t * (1 + ir::exp(-s)) * ir::exp(exponent(t * width));
                   return Values{term > sum * (epsilon_of(s) / 16), sum + term, s + step};
                 });
  return select(found[0], NAN, found[1] * step * width);
}

Tails gamma_tails(Value a, Value x) {
  const Value slope = gamma_slope(a, x);
  const Value is_inside = (a > 0) & (x > 0) & ir::isfinite(a + x);
  const Value is_low = x < a + 1;
  const Value is_large = is_inside & (a > kLargeParameter) & (ir::abs(a - x) < a * 0.25);
  const Value integral =
      slope *
      (tail_integral(is_large, a, a - x,
                     [&](Value t) { return log_growth(a, a - x, select(is_low, -t, t) / x); }) /
       x);
  const Value sum = series(
      is_inside & is_low & (a >= 1) & !is_large, like(x, 1), [&](Value n) { return x / (a + n); },
      [&](Value n) { return like(n, 1); });
  const Value by_series = select(is_large, integral, slope / a * sum);
  // Where the tail underflows, the fraction's terms may overflow.
  const Value needs_fraction = is_inside & (slope > 0) & !(is_low | is_large);
  const Value fraction = continued_fraction(needs_fraction, (x - a) + 1, [&](Value n) {
    return std::pair(n * (a - n), (x - a) + (2 * n + 1));
  });
  const Value upper = select(is_large, integral, slope / fraction);
  const auto [lower, rest] = with_rest(by_series, is_inside & is_low & (a < 1), [&] {
    return a * ir::log(x) - log_factorial(a) +
           ir::log1p(a * series(
                             always(x), -x, [&](Value n) { return -x / (n + 1); },
                             [&](Value n) { return 1 / (a + n); }));
  });
  const Value edge =
      select((a >= 0) & (x > a), like(x, 1), select((x >= 0) & (a > x), like(x, 0), NAN));
  return {select(is_inside, select(is_low, lower, 1 - upper), edge),
          select(is_inside, select(is_low, rest, upper), 1 - edge), slope};
}

Tails beta_tails(Value given_a, Value given_b, Value given_x) {
  const Value is_inside = (given_a > 0) & (given_b > 0) & (given_x > 0) & (given_x < 1) &
                          ir::isfinite(given_a + given_b);
  const Value power = beta_power(given_a, given_b, given_x);
  // The continued fraction converges quickly for the tail that lies away from the mean.
  const Value given_excess = beta_excess(given_a, given_b, given_x);
  const Value is_turned = given_excess < 2 * given_x - 1;
  const Value a = select(is_turned, given_b, given_a);
  const Value b = select(is_turned, given_a, given_b);
  const Value x = select(is_turned, 1 - given_x, given_x);
  const Value y = select(is_turned, given_x, 1 - given_x);
  const Value excess = select(is_turned, -given_excess, given_excess);
  const Value least = ir::minimum(a, b);
  const Value is_large = is_inside & (least > kLargeParameter) & (ir::abs(excess) < least * 0.25);
  // The variable of integration is a + b times the distance from x.
  const Value below = (a + b) * x;
  const Value above = (a + b) * y;
  const Value integral = tail_integral(is_large, a / (a + b) * b, excess, [&](Value t) {
    return log_growth(a, excess, -t / below) + log_growth(b, -excess, t / above);
  });
  // Two steps of the usual fraction at once, in DiDonato and Morris's form, in which nothing
  // cancels.
  const Value distance = excess + 1;
  const Value needs_fraction = is_inside & (a >= 1) & (power > 0) & !is_large;
  const Value fraction = continued_fraction(needs_fraction, a / (a + 1) * distance, [&](Value n) {
    const Value odd = a + (2 * n - 1);
    const Value share = n * ((b - n) * x / odd);
    return std::pair((a + (n - 1)) / odd * (a + b + (n - 1)) * x * share,
                     n + share + (a + n) / (odd + 2) * (distance + n * (y + 1)));
  });
  const Value tail = select(is_large, power * (integral / (below * y)), power / fraction);
  const auto [near, far] = with_rest(tail, is_inside & (a < 1), [&] {
    const Value sum = series(
        always(x), (1 - b) * x, [&](Value n) { return (n + 1 - b) * x / (n + 1); },
        [&](Value n) { return 1 / (a + n); });
    return a * select(is_turned, ir::log1p(-y), ir::log(x)) - log_factorial(a) + log_rising(b, a) +
           ir::log1p(a * sum);
  });
  // With a parameter of 0 or infinity, all lies at one end.
  const Value is_valid = (given_a >= 0) & (given_b >= 0) & (given_x >= 0) & (given_x <= 1) &
                         !ir::isnan(given_a / given_b);
  const Value edge = select(
      is_valid, ir::cast((given_x == 1) | ((given_x > 0) & (given_a < given_b)), x.type()), NAN);
  return {select(is_inside, select(is_turned, far, near), edge),
          select(is_inside, select(is_turned, near, far), 1 - edge), power / (1 - given_x)};
}

/// The x below `high` at which the chosen tail is `share`. It uses Newton's method on the
/// logarithms of both, and bisects the bracket's bit patterns when a step would leave it.
Value inverted(Value needed, Value guess, Value high, Value is_upper, Value share,
               FunctionRef<Tails(Value)> tails_at) {
  constexpr int kNewtonSteps = 40;
  const DType bits = unsigned_of_size(itemsize(share.type()));
  const Value least = like(share, finfo(share.type()).smallest_normal);
  const auto found = ir::repeat(
      {needed, ir::minimum(ir::maximum(guess, least), high), like(share, 0), high, like(share, 0)},
      kNewtonSteps + 64, [&](Value /*going*/, Value x, Value from, Value to, Value count) {
        const Tails tails = tails_at(x);
        const Value tail = select(is_upper, tails.upper, tails.lower);
        const Value is_short = (tail < share) != is_upper;
        const Value next_from = select(is_short, x, from);
        const Value next_to = select(is_short, to, x);
        const Value step =
            ir::log(share / tail) * (tail / select(is_upper, -tails.slope, tails.slope));
        const Value newton = ir::maximum(x * ir::exp(step), least);
        // The step can be small, though far from the root, where the density has a pole.
        const Value has_converged = (ir::maximum(ir::abs(step), ir::abs(share / tail - 1)) <
                                     std::sqrt(epsilon_of(x)) / 32) |
                                    ir::isnan(tail);
        const Value middle =
            ir::bitcast((ir::bitcast(next_from, bits) + ir::bitcast(next_to, bits)) >> 1, x.type());
        const Value is_sound = (newton > next_from) & (newton < next_to) & (count < kNewtonSteps);
        const Value vanishes = next_to <= least;
        return Values{!(has_converged | vanishes | (middle == next_from)),
                      select(vanishes, 0, select(has_converged | is_sound, newton, middle)),
                      next_from, next_to, count + 1};
      });
  return select(found[0], NAN, found[1]);
}

Value gammainc(Value a, Value x) {
  return ir::with_derivative(gamma_tails(a, x).lower, {a, x}, [](const Values& v) {
    return Values{ir::unknown_partial(v[0]), gamma_density(v[0], v[1])};
  });
}

Value gammaincc(Value a, Value x) {
  return ir::with_derivative(gamma_tails(a, x).upper, {a, x}, [](const Values& v) {
    return Values{ir::unknown_partial(v[0]), -gamma_density(v[0], v[1])};
  });
}

Value betainc(Value a, Value b, Value x) {
  return ir::with_derivative(beta_tails(a, b, x).lower, {a, b, x}, [](const Values& v) {
    return Values{ir::unknown_partial(v[0]), ir::unknown_partial(v[1]),
                  beta_density(v[0], v[1], v[2])};
  });
}

// For a below 1 the density has a pole at 0, and the derivatives of its reciprocal cancel near
// there. But xᵃ is smooth in y, so the derivatives of an inverse are taken by way of that power.

/// xᵃ, which is `least` if x has underflowed.
Value lifted(Value is_near, Value x, Value a, Value least) {
  return select(is_near, select(x > finfo(x.type()).smallest_normal, ir::pow(x, a), least), 0.5);
}

/// gammaincinv as a function of y. Its derivatives start from the `root` that has been found.
struct GammaQuantile {
  Value a;
  Value y;
  Value root;
  Value is_near = (a < 1) & (root < 0.5);
  Value shape = select(is_near, a, 0.5);
  Value log_factor = log_factorial(shape);

  template <Value (GammaQuantile::*kSlope)() const>
  Value with_partial(Value value) const {
    return ir::with_derivative(value, {a, y, ir::held_constant(root)}, [](const Values& v) {
      return Values{ir::unknown_partial(v[0]), (GammaQuantile{v[0], v[1], v[2]}.*kSlope)(), {}};
    });
  }
  Value x() const { return with_partial<&GammaQuantile::slope>(root); }
  Value x_to_the_a() const {
    return with_partial<&GammaQuantile::slope_of_power>(
        lifted(is_near, root, shape, y * ir::exp(log_factor)));
  }
  Value slope_of_power() const { return ir::exp(log_factor + power(x_to_the_a(), 1 / shape)); }
  Value slope() const {
    return select(is_near, power(x_to_the_a(), 1 / shape - 1) * slope_of_power() / shape,
                  1 / gamma_density(select(is_near, 1, a), select(is_near, 1, x())));
  }
};

Value gammaincinv(Value a, Value y) {
  const Value is_valid = (a > 0) & (y >= 0) & (y <= 1) & ir::isfinite(a);
  const Value x = inverted(is_valid & (y > 0) & (y < 1), a, like(a, finfo(a.type()).max), y > 0.5,
                           ir::minimum(y, 1 - y), [&](Value at) { return gamma_tails(a, at); });
  return GammaQuantile{a, y, select(is_valid, select(y == 0, 0, select(y == 1, INFINITY, x)), NAN)}
      .x();
}

/// The same for betaincinv.
struct BetaQuantile {
  Value a;
  Value b;
  Value y;
  Value root;
  Value is_near = (a < 1) & (root * ir::maximum(b, 1) < 0.5);
  Value shape = select(is_near, a, 0.5);
  Value other = select(is_near, b, 1);
  Value log_factor = log_factorial(shape) - log_rising(other, shape);

  template <Value (BetaQuantile::*kSlope)() const>
  Value with_partial(Value value) const {
    return ir::with_derivative(value, {a, b, y, ir::held_constant(root)}, [](const Values& v) {
      const Value unknown = ir::unknown_partial(v[0]);
      return Values{unknown, unknown, (BetaQuantile{v[0], v[1], v[2], v[3]}.*kSlope)(), {}};
    });
  }
  Value x() const { return with_partial<&BetaQuantile::slope>(root); }
  Value x_to_the_a() const {
    return with_partial<&BetaQuantile::slope_of_power>(
        lifted(is_near, root, shape, y * ir::exp(log_factor)));
  }
  Value slope_of_power() const {
    return ir::exp(log_factor + (1 - other) * ir::log1p(-power(x_to_the_a(), 1 / shape)));
  }
  Value slope() const {
    return select(
        is_near, power(x_to_the_a(), 1 / shape - 1) * slope_of_power() / shape,
        1 / beta_density(select(is_near, 1, a), select(is_near, 1, b), select(is_near, 0.5, x())));
  }
  /// Near 1, the slope needs the digits of 1 - x, which the mirrored distribution gives.
  Value slope_from_nearer_end() const;
};

Value beta_root(Value needed, Value a, Value b, Value y) {
  const Value is_valid = (a > 0) & (b > 0) & (y >= 0) & (y <= 1) & ir::isfinite(a + b);
  const Value x =
      inverted(needed & is_valid & (y > 0) & (y < 1), ir::minimum(a / (a + b), 0.99), like(a, 1),
               y > 0.5, ir::minimum(y, 1 - y), [&](Value at) { return beta_tails(a, b, at); });
  return select(is_valid, select(is_whole(y), y, ir::minimum(x, 1)), NAN);
}

Value BetaQuantile::slope_from_nearer_end() const {
  const Value is_turned = 1 - root < ir::minimum(y, 0.5);
  return BetaQuantile{select(is_turned, b, a), select(is_turned, a, b), select(is_turned, 1 - y, y),
                      ir::held_constant(select(is_turned, beta_root(is_turned, b, a, 1 - y), root))}
      .slope();
}

Value betaincinv(Value a, Value b, Value y) {
  const BetaQuantile quantile{a, b, y, beta_root(always(y), a, b, y)};
  return quantile.with_partial<&BetaQuantile::slope_from_nearer_end>(quantile.root);
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, gammainc,
                "The regularised lower incomplete gamma function.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, gammaincc, "1 - gammainc(a, x), with all its digits.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, gammaincinv, "The x for which gammainc(a, x) is y.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, betainc, "The regularised incomplete beta function.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, betaincinv, "The x for which betainc(a, b, x) is y.");

}  // namespace numweft::special
