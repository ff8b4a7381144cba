#pragma once

// The gate of GELU.

#include <array>
#include <numbers>

#include "ir/arithmetic.h"

namespace numweft::nn::formulas {

/// The standard normal CDF. It uses erfc, because 1 + erf suffers cancellation for negative x.
///
/// A 16-bit float moves so few bytes that erfc would take longer than memory. If `x` is a cast of
/// one, the tail is 2 to the power of a minimax polynomial. Its relative error is 1.4e-5 up to 5.5,
/// where the tail leaves the range of float16, and 1.4e-4 beyond: 3% of a unit in the last place.
inline ir::Value normal_cdf(ir::Value x) {
  const ir::Value exact = 0.5 * ir::erfc(x * -(std::numbers::sqrt2 / 2));
  if (x.node().op != ir::Op::kCast || !is_half(x.builder->node(x.node().args[0]).type))
    return exact;
  constexpr std::array kCoefficients{1.3814966e-07, -4.4977164e-06, 8.466191e-05,
                                     -0.0010328724, 0.008737632,    -0.05417412,
                                     -0.45846546,   -1.1511794,     -1.0};
  // Far from zero the polynomial falls steadily, and so the tail becomes 0.
  const ir::Value distance = ir::abs(x);
  ir::Value exponent = ir::like(x, -1.8527959e-09);
  for (const double coefficient : kCoefficients)
    exponent = ir::fma(exponent, distance, coefficient);
  const ir::Value tail = ir::exp2(exponent);
  return ir::differentiated_as(ir::select(x < 0, tail, 1 - tail), exact);
}

}  // namespace numweft::nn::formulas
