// Near an end of its domain, a density is a power of the distance times a smooth function, and the
// chain rule on that form has no cancellation. Elsewhere it has a custom derivative: the density
// times the derivative of its logarithm.

#include "special/densities.h"

#include "special/double_double.h"

namespace numweft::special::formulas {
namespace {

Value inner_gamma_density(Value a, Value x) {
  return ir::with_derivative(gamma_slope(a, x) / x, {a, x}, [](const Values& v) {
    return Values{ir::unknown_partial(v[0]),
                  inner_gamma_density(v[0], v[1]) * (((v[0] - v[1]) - 1) / v[1])};
  });
}

Value inner_beta_density(Value a, Value b, Value x) {
  return ir::with_derivative(beta_power(a, b, x) / (x * (1 - x)), {a, b, x}, [](const Values& v) {
    const Value unknown = ir::unknown_partial(v[0]);
    const Value at = v[2];
    const Value of_logarithm = (v[0] - 1) / at - (v[1] - 1) / (1 - at);
    // For large parameters those two terms cancel.
    const Value precise = (beta_excess(v[0], v[1], at) + (2 * at - 1)) / (at * (1 - at));
    return Values{
        unknown, unknown,
        inner_beta_density(v[0], v[1], at) *
            ir::differentiated_as(select(ir::minimum(v[0], v[1]) > 2, precise, of_logarithm),
                                  of_logarithm)};
  });
}

}  // namespace

Value gamma_slope(Value a, Value x) {
  return ir::exp(-deviance(a, x, a - x) - stirling_error(a)) * ir::sqrt(a / (2 * pi));
}

Value beta_excess(Value a, Value b, Value x) {
  return (DoubleDouble::of(a) - two_sum(a, b) * DoubleDouble::of(x)).high;
}

Value beta_power(Value a, Value b, Value x) {
  const Value sum = a + b;
  const Value excess = beta_excess(a, b, x);
  const Value exponent = deviance(a, sum * x, excess) + deviance(b, sum * (1 - x), -excess) +
                         (stirling_error(a) + stirling_error(b) - stirling_error(sum));
  return ir::exp(-exponent) * ir::sqrt(a / sum * b / (2 * pi));
}

Value gamma_density(Value a, Value x) {
  const Value is_near = (x >= 0) & (x < 1);
  const Value near = select(is_near, x, 1);
  const Value vanishes = (x == INFINITY) | (a == 0);
  const Value inner = inner_gamma_density(select(a == 0, 1, a), select(is_near | vanishes, 1, x));
  return select(vanishes, 0,
                select(is_near, power(near, a - 1) * ir::exp(-near - gammaln(a)), inner));
}

Value beta_density(Value a, Value b, Value x) {
  // By symmetry, x is measured from the nearer end, and `own` is that end's parameter.
  const Value is_turned = x > 0.5;
  const Value own = select(is_turned, b, a);
  const Value other = select(is_turned, a, b);
  const Value distance = select(is_turned, 1 - x, x);
  // In this unit of length, neither the power nor its factor overflows.
  const Value unit = ir::maximum(a + b, 1);
  const Value is_near = (distance >= 0) & (distance * unit < 0.5);
  const Value near = select(is_near, distance, 0.25 / unit);
  const Value logarithm = log_rising(other, own) - gammaln(own) - (own - 1) * ir::log(unit);
  const Value at_end = power(near * unit, own - 1) *
                       ir::exp(select(is_near, logarithm, 0) + (other - 1) * ir::log1p(-near));
  return select(is_near, at_end, inner_beta_density(a, b, select(is_near, 0.5, x)));
}

}  // namespace numweft::special::formulas
