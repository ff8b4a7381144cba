// The normal distribution's function and its inverse, and the logistic pair.

#include "ops/elementwise/formulas.h"
#include "special/double_double.h"
#include "special/records.h"

namespace numweft::special {
namespace formulas {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

/// From here on erfc is close to underflow, and its asymptotic series has converged.
double far_tail(Value x) { return is_double(x) ? 25 : 8; }

/// √π x erfcx(x) - 1, in the far tail.
Value tail_series(Value x) {
  const Value step = -0.5 / x / x;
  Value sum = like(x, 0);
  for (int k = is_double(x) ? 8 : 6; k > 0; --k) sum = (sum + 1) * (step * (2 * k - 1));
  return sum;
}

Value erfcx(Value x) {
  // The square is an exponent, so its rounding would count many times.
  const Value near = ir::maximum(x, -30);
  const DoubleDouble square = two_product(near, near);
  const Value value = select(x < far_tail(x), ir::exp(square.high) * (square.low + 1) * ir::erfc(x),
                             (tail_series(x) + 1) * inv_sqrtpi / x);
  return ir::with_derivative(value, {x}, [](const Values& v) {
    const Value is_far = v[0] >= far_tail(v[0]);
    const Value close = select(is_far, 0, v[0]);
    return Values{2 * select(is_far, tail_series(select(is_far, v[0], 1)) * inv_sqrtpi,
                             close * erfcx(close) - inv_sqrtpi)};
  });
}

Value ndtr(Value x) { return ir::erfc(x * -(1 / sqrt2)) * 0.5; }
Value normal_density(Value x) { return ir::exp(x * x * -0.5) * (inv_sqrtpi / sqrt2); }

Value log_ndtr(Value x) {
  const Value value =
      select(x < -1, ir::log(erfcx(x * -(1 / sqrt2)) * 0.5) - x * (x * 0.5), ir::log1p(-ndtr(-x)));
  return ir::with_derivative(value, {x}, [](const Values& v) {
    const Value is_left = v[0] < 0;
    const Value right = select(is_left, 0, v[0]);
    return Values{select(is_left, sqrt2 * inv_sqrtpi / erfcx(select(is_left, v[0], 0) / -sqrt2),
                         normal_density(right) / ndtr(right))};
  });
}

Value ndtri(Value p) {
  // Hastings's estimate for the lower tail has three digits, and each of Halley's steps triples
  // them. In the tail the steps solve for the logarithm, which does not underflow.
  const Value tail = ir::minimum(p, 1 - p);
  const Value is_central = tail > 0.26;
  const Value depth = ir::log(tail);
  const Value t = ir::sqrt(-2 * depth);
  Value x = (2.515517 + t * (0.802853 + t * 0.010328)) /
                (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) -
            t;
  for (int step = 0; step < 2; ++step) {
    const Value z = x * (1 / sqrt2);
    const Value scaled = erfcx(-z);
    const Value hazard = sqrt2 * inv_sqrtpi / scaled;
    const Value newton = select(
        is_central, (z * fitted(tables::kErf, z * z) * 0.5 + (0.5 - tail)) / normal_density(x),
        (ir::log(scaled * 0.5) - z * z - depth) / hazard);
    x = x - newton / (1 + newton * 0.5 * select(is_central, x, x + hazard));
  }
  const Value lower = select(tail == 0, -INFINITY, select(tail == 0.5, 0, x));
  return ir::with_derivative(select(p > 0.5, -lower, lower), {p}, [](const Values& v) {
    return Values{1 / normal_density(ndtri(v[0]))};
  });
}

Value logit(Value p) {
  // Near a half the odds are near 1, and 2p - 1 is exact.
  const Value value = select(p < 0.25, ir::log(p / (1 - p)), ir::log1p((2 * p - 1) / (1 - p)));
  return ir::with_derivative(value, {p},
                             [](const Values& v) { return Values{1 / (v[0] * (1 - v[0]))}; });
}

Value xlogy(Value x, Value y) {
  const Value value = select((x == 0) & !ir::isnan(y), 0, x * ir::log(y));
  return ir::with_derivative(value, {x, y}, [](const Values& v) {
    return Values{ir::log(v[1]), v[0] / select((v[0] == 0) & (v[1] == 0), 1, v[1])};
  });
}

}  // namespace
}  // namespace formulas

NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, erfcx, "exp(x**2) * erfc(x), without overflow.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, ndtr, "The share of the standard normal below x.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, log_ndtr, "log(ndtr(x)), accurate far into both tails.");
NUMWEFT_SPECIAL(NUMWEFT_DEFINE_UNARY, ndtri, "The inverse of ndtr.");

// clang-format off
NUMWEFT_DEFINE_UNARY(expit,
    .area = "special",
    .doc = "1 / (1 + exp(-x)).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](ir::Value x) { return numweft::formulas::sigmoid(x); });

NUMWEFT_DEFINE_UNARY(logit,
    .area = "special",
    .doc = "log(x / (1 - x)), the inverse of expit.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](ir::Value x) { return formulas::logit(x); });

NUMWEFT_DEFINE_BINARY(xlogy,
    .area = "special",
    .doc = "x1 * log(x2), which is 0 where x1 is.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](ir::Value x, ir::Value y) { return formulas::xlogy(x, y); });
// clang-format on

}  // namespace numweft::special
