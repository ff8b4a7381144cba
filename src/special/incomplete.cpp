// The incomplete gamma and beta functions, and their inverses.

#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

/// The terms that are needed grow as the root of the parameters. Past this many, the result is NaN.
constexpr int kMostTerms = 4000;

/// The share of a distribution on each side of x, both with all their digits, and x times its
/// density.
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

/// A share and 1 less that, from its logarithm where `is_small`. For a parameter below 1 that has
/// more digits than `share` has, and keeps those of a rest that is close to 0.
std::pair<Value, Value> with_rest(Value share, Value is_small, FunctionRef<Value()> logarithm_of) {
  const Value logarithm = where_needed(is_small, logarithm_of, share);
  return {select(is_small, ir::exp(logarithm), share),
          select(is_small, -ir::expm1(logarithm), 1 - share)};
}

/// xᵃ exp(-x) / Γ(a).
Value gamma_slope(Value a, Value x) {
  return ir::exp(-deviance(a, x, a - x) - stirling_error(a)) * ir::sqrt(a / (2 * pi));
}

Tails gamma_tails(Value a, Value x) {
  const Value slope = gamma_slope(a, x);
  const Value is_inside = (a > 0) & (x > 0) & ir::isfinite(a + x);
  const Value is_low = x < a + 1;
  const Value by_series =
      slope / a *
      series(
          is_inside & is_low & (a >= 1), like(x, 1), [&](Value n) { return x / (a + n); },
          [&](Value n) { return like(n, 1); });
  const Value upper = slope / continued_fraction(is_inside & !is_low, (x - a) + 1, [&](Value n) {
                        return std::pair(n * (a - n), (x - a) + (2 * n + 1));
                      });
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

/// xᵃ yᵇ / B(a, b), where y is 1 - x.
Value beta_power(Value a, Value b, Value x) {
  const Value y = 1 - x;
  const Value sum = a + b;
  const Value excess = a * y - b * x;
  const Value exponent = deviance(a, sum * x, excess) + deviance(b, sum * y, -excess) +
                         (stirling_error(a) + stirling_error(b) - stirling_error(sum));
  return ir::exp(-exponent) * ir::sqrt(a / sum * b / (2 * pi));
}

Tails beta_tails(Value given_a, Value given_b, Value given_x) {
  const Value is_inside = (given_a > 0) & (given_b > 0) & (given_x > 0) & (given_x < 1) &
                          ir::isfinite(given_a + given_b);
  const Value power = beta_power(given_a, given_b, given_x);
  // The fraction converges quickly for the tail that lacks the bulk.
  const Value is_turned = given_x * (given_a + given_b + 2) > given_a + 1;
  const Value a = select(is_turned, given_b, given_a);
  const Value b = select(is_turned, given_a, given_b);
  const Value x = select(is_turned, 1 - given_x, given_x);
  const Value y = select(is_turned, given_x, 1 - given_x);
  // Two steps of the usual fraction at once, in DiDonato and Morris's form, in which nothing
  // cancels.
  const Value distance = a * y - b * x + 1;
  const Value by_fraction =
      power / continued_fraction(is_inside & (a >= 1), a * distance / (a + 1), [&](Value n) {
        const Value odd = a + (2 * n - 1);
        const Value share = n * (b - n) * x / odd;
        return std::pair((a + (n - 1)) * (a + b + (n - 1)) * x / odd * share,
                         n + share + (a + n) * (distance + n * (y + 1)) / (odd + 2));
      });
  const auto [near, far] = with_rest(by_fraction, is_inside & (a < 1), [&] {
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

/// The x below `high` at which the chosen tail is `share`. It is Newton's method on the logarithms
/// of both, and halves the floats that are left when a step would leave them.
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

/// At 0, x to the power a - 1, times `factor`.
Value density_at_zero(Value a, Value factor) {
  return select(a == 1, factor, select(a > 1, like(a, 0), INFINITY));
}

Value gamma_density(Value a, Value x) {
  const Value inside = select(x == 0, 1, x);
  return select(x == 0, density_at_zero(a, like(a, 1)), gamma_slope(a, inside) / inside);
}

Value beta_density(Value a, Value b, Value x) {
  const Value inside = select((x == 0) | (x == 1), 0.5, x);
  return select(
      x == 0, density_at_zero(a, b),
      select(x == 1, density_at_zero(b, a), beta_power(a, b, inside) / (inside * (1 - inside))));
}

Value gammainc(Value a, Value x) {
  return ir::stated(gamma_tails(a, x).lower, {a, x}, [](const Values& v) {
    return Values{ir::unknown_slope(v[0]), gamma_density(v[0], v[1])};
  });
}

Value gammaincc(Value a, Value x) {
  return ir::stated(gamma_tails(a, x).upper, {a, x}, [](const Values& v) {
    return Values{ir::unknown_slope(v[0]), -gamma_density(v[0], v[1])};
  });
}

Value betainc(Value a, Value b, Value x) {
  return ir::stated(beta_tails(a, b, x).lower, {a, b, x}, [](const Values& v) {
    return Values{ir::unknown_slope(v[0]), ir::unknown_slope(v[1]), beta_density(v[0], v[1], v[2])};
  });
}

Value gammaincinv(Value a, Value y) {
  const Value is_valid = (a > 0) & (y >= 0) & (y <= 1) & ir::isfinite(a);
  const Value x = inverted(is_valid & (y > 0) & (y < 1), a, like(a, finfo(a.type()).max), y > 0.5,
                           ir::minimum(y, 1 - y), [&](Value at) { return gamma_tails(a, at); });
  return ir::stated(select(is_valid, select(y == 0, 0, select(y == 1, INFINITY, x)), NAN), {a, y},
                    [](const Values& v) {
                      return Values{ir::unknown_slope(v[0]),
                                    1 / gamma_density(v[0], gammaincinv(v[0], v[1]))};
                    });
}

Value betaincinv(Value a, Value b, Value y) {
  const Value is_valid = (a > 0) & (b > 0) & (y >= 0) & (y <= 1) & ir::isfinite(a + b);
  const Value x =
      inverted(is_valid & (y > 0) & (y < 1), ir::minimum(a / (a + b), 0.99), like(a, 1), y > 0.5,
               ir::minimum(y, 1 - y), [&](Value at) { return beta_tails(a, b, at); });
  return ir::stated(select(is_valid, select(is_whole(y), y, ir::minimum(x, 1)), NAN), {a, b, y},
                    [](const Values& v) {
                      return Values{ir::unknown_slope(v[0]), ir::unknown_slope(v[1]),
                                    1 / beta_density(v[0], v[1], betaincinv(v[0], v[1], v[2]))};
                    });
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, gammainc,
                "Of a and x: the regularised lower incomplete gamma function.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, gammaincc, "1 - gammainc(a, x), with all its digits.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, gammaincinv,
                "Of a and y: the x for which gammainc(a, x) is y.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, betainc,
                "Of a, b and x: the regularised incomplete beta function.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, betaincinv,
                "Of a, b and y: the x for which betainc(a, b, x) is y.");

}  // namespace numweft::special
