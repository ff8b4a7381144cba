// Legendre's functions, which are cases of Gauss's, and the spherical harmonics.

#include "special/hypergeometric.h"
#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

/// (1 - x) / 2, exactly, as a double-double. ₂F₁ is singular at 1, so the high part is not rounded
/// up to it.
DoubleDouble half_distance_from_one(Value x) {
  const DoubleDouble z = two_sum(like(x, 1), -x).scaled(0.5);
  const Value shift = select((z.high == 1) & (z.low < 0), like(x, epsilon_of(x) / 2), 0);
  return {z.high - shift, z.low + shift};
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
  const Value value =
      kIsWhole ? polynomial
               : where_needed(
                     !is_whole(v),
                     [&] {
                       const DoubleDouble above = DoubleDouble::of(m + 1);
                       return gauss(DoubleDouble::of(m) - DoubleDouble::of(v),
                                    above + DoubleDouble::of(v), above, half_distance_from_one(x));
                     },
                     polynomial);
  return ir::with_derivative(value, {m, v, x}, [](const Values& y) {
    const Value next = y[0] + 1;
    return Values{
        ir::unknown_partial(y[0]), ir::unknown_partial(y[1]),
        (y[1] - y[0]) * (y[1] + next) / (2 * next) * gegenbauer<kIsWhole>(next, y[1], y[2])};
  });
}

/// Degrees v and -v - 1 give the same function, so the larger is used.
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
  // A high power is taken in two halves, as it may underflow where the whole does not. The
  // derivatives of a low one would then cancel at -1 and 1.
  const Value first = select(order > 10, ir::floor(order * 0.25), 0);
  const Value sine_squared = (1 - x) * (1 + x);
  const Value value = factor * power(sine_squared, order * 0.5 - first) *
                      gegenbauer<false>(order, v, x) * power(sine_squared, first);
  return select(is_whole(m) & ((ir::abs(x) <= 1) | (m == 0)) & !((m < -v) & is_whole(v)) &
                    (ir::isfinite(value) | (ir::abs(x) >= 1)),
                value, NAN);
}

Value sph_harm_y(Value n, Value m, Value theta, Value phi) {
  const Value order = ir::abs(m);
  const Value logarithm = folded(like(n, 0), ir::minimum(order, n), [&](Value sum, Value j) {
    return sum + ir::log((n + j) * (n - j + 1) / (4 * j * j));
  });
  // The normalising factor goes inside the power of the sine, since apart they could overflow and
  // underflow. At a pole, the derivative is taken from the side of positive sines.
  const Value sine = select(ir::sin(theta) < 0, -ir::sin(theta), ir::sin(theta) + 0);
  const Value envelope = power(sine * ir::exp(logarithm / ir::maximum(2 * order, 1)), order);
  const Value size = select(m > 0, parity(m), 1) * ir::sqrt((2 * n + 1) / (4 * pi)) * envelope *
                     gegenbauer<true>(order, n, ir::cos(theta));
  const Value valid = select(is_whole(n) & is_whole(m), select(order > n, 0, size), NAN);
  return ir::complex(valid * ir::cos(m * phi), valid * ir::sin(m * phi));
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_BINARY, eval_legendre, "Legendre's function of degree n.",
                Widening::kWherePossible);
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_TERNARY, lpmv,
                "The associated Legendre function of whole order m and degree v.",
                Widening::kWherePossible);
NUMWEFT_SPECIAL(NUMWEFT_RECORD, sph_harm_y,
                "The spherical harmonic, at the polar angle theta and the azimuth phi.");

Tensor sph_harm_y(const Operand& n, const Operand& m, const Operand& theta, const Operand& phi,
                  const OutOptions& options) {
  return apply_elementwise(sph_harm_y_record, {{n, m, theta, phi}}, out_of(options));
}

}  // namespace numweft::special
