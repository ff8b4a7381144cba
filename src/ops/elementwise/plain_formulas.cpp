#include "ops/elementwise/plain_formulas.h"

#include <limits>
#include <numbers>

namespace numweft::formulas::plain {
namespace {

using ir::complex;
using ir::copysign;
using ir::imag;
using ir::isfinite;
using ir::isinf;
using ir::real;
using ir::select;
using std::numbers::ln2;
using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Above this magnitude, x * x + 1 rounds to x * x in both float32 and float64, while the square is
/// still far from overflow.
constexpr double kLarge = 0x1p28;

bool is_real(Value z) { return !is_complex(z.type()); }

/// An argument just below the one at which exp overflows.
double exp_limit(Value x) { return x.type() == float32 ? 88 : 709; }

/// Swaps the real and imaginary parts. Doing that to the argument and the result converts between
/// sin, tan or their inverses and the hyperbolic counterparts.
Value swapped(Value z) { return complex(imag(z), real(z)); }

/// exp(x) * factor, computed so that it stays finite where exp(x) alone would overflow but the
/// product does not.
Value exp_times(Value x, Value factor) {
  const Value is_large = x > exp_limit(x);
  const Value power = ir::exp(select(is_large, x * 0.5, x));
  return power * factor * select(is_large, power, 1);
}

/// log|x + iy|.
Value log_magnitude(Value x, Value y) {
  const Value large = ir::maximum(ir::abs(x), ir::abs(y));
  const Value small = ir::minimum(ir::abs(x), ir::abs(y));
  const Value is_huge = large > kLarge;
  const Value factor = select(is_huge, 0.5, ir::like(x, 1));
  const Value plain =
      ir::log(ir::hypot(x * factor, y * factor)) + select(is_huge, ln2, ir::like(x, 0));
  return select((large > 0.5) & (large < 2),
                0.5 * ir::log1p(ir::fma(small, small, (large - 1) * (large + 1))), plain);
}

Value real_sinh(Value x) {
  const Value a = ir::abs(x);
  // Where exp(a) would overflow, it is taken as a square.
  const Value is_large = a > exp_limit(x);
  const Value t = ir::expm1(select(is_large, a * 0.5, a));
  return copysign(select(is_large, 0.5 * t * t, 0.5 * (t + t / (t + 1))), x);
}

Value real_cosh(Value x) {
  const Value half = exp_times(ir::abs(x), ir::like(x, 0.5));
  return half + 0.25 / half;
}

/// log(2a) for a large `a`, and otherwise log1p(moderate), with one logarithm for both.
Value log_of_twice_or(Value a, Value moderate) {
  const Value is_large = a > kLarge;
  return ir::log1p(select(is_large, a - 1, moderate)) + select(is_large, ln2, ir::like(a, 0));
}

Value real_asinh(Value x) {
  const Value a = ir::abs(x);
  const Value moderate = a + a * a / (1 + ir::sqrt(ir::fma(a, a, 1)));
  return copysign(log_of_twice_or(a, moderate), x);
}

/// Kahan's formulas, from "Branch cuts for complex elementary functions", 1987.
struct Arcs {
  Value real_asin;
  Value real_acos;
  Value imag_asin;

  explicit Arcs(Value z) {
    const Value x = real(z);
    const Value y = imag(z);
    const Value below = plain::sqrt(complex(1 - x, -y));
    const Value above = plain::sqrt(complex(1 + x, y));
    const Value is_large = (ir::abs(x) > kLarge) | (ir::abs(y) > kLarge);
    real_asin = ir::atan2(
        x, select(is_large, ir::abs(y), real(below) * real(above) - imag(below) * imag(above)));
    real_asin = select(x == 0, x, real_asin);
    real_acos = select(is_large, ir::atan2(ir::abs(y), x), 2 * ir::atan2(real(below), real(above)));
    real_acos = select(x == 0, pi / 2, real_acos);
    const Value moderate = real_asinh(real(below) * imag(above) - imag(below) * real(above));
    imag_asin = copysign(select(is_large, log_magnitude(x, y) + ln2, moderate), y);
  }
};

}  // namespace

Value sqrt(Value z) {
  if (is_real(z)) return ir::sqrt(z);
  const Value x = real(z);
  const Value y = imag(z);
  // Scale by an even power of two, whose root is exact, so that the sum cannot overflow and tiny
  // values do not lose digits.
  const Value is_large = ir::maximum(ir::abs(x), ir::abs(y)) > 1;
  const Value factor = select(is_large, 0.25, ir::like(x, 0x1p60));
  const Value larger = ir::sqrt(0.5 * (ir::abs(x) * factor + ir::hypot(x * factor, y * factor))) *
                       select(is_large, 2, ir::like(x, 0x1p-30));
  const Value smaller = select(larger == 0, 0, ir::abs(y) / (2 * larger));
  const Value result =
      complex(select(x < 0, smaller, larger), copysign(select(x < 0, larger, smaller), y));
  return select(isinf(y), complex(ir::abs(y), y), result);
}

Value exp(Value z) {
  if (is_real(z)) return ir::exp(z);
  const Value x = real(z);
  const Value y = imag(z);
  const Value result =
      complex(exp_times(x, ir::cos(y)), select(y == 0, y, exp_times(x, ir::sin(y))));
  const Value lost = complex(select(x < 0, 0, x), select(x < 0, copysign(0, y), imag(result)));
  return select(isinf(x) & !isfinite(y), lost, result);
}

Value expm1(Value z) {
  if (is_real(z)) return ir::expm1(z);
  const Value x = real(z);
  const Value power = plain::exp(z);
  const Value half_sine = ir::sin(0.5 * imag(z));
  const Value near_zero = ir::expm1(x) * ir::cos(imag(z)) + (0 - 2 * half_sine * half_sine);
  return complex(select(ir::abs(x) < 1, near_zero, real(power) - 1), imag(power));
}

Value log(Value z) {
  return is_real(z) ? ir::log(z)
                    : complex(log_magnitude(real(z), imag(z)), ir::atan2(imag(z), real(z)));
}

Value log1p(Value z) {
  if (is_real(z)) return ir::log1p(z);
  const Value x = real(z);
  const Value y = imag(z);
  const Value is_small = (ir::abs(x) < 0.5) & (ir::abs(y) < 0.5);
  return complex(
      select(is_small, 0.5 * ir::log1p(ir::fma(y, y, x * (2 + x))), log_magnitude(1 + x, y)),
      ir::atan2(y, 1 + x));
}

Value sinh(Value z) {
  if (is_real(z)) return real_sinh(z);
  const Value x = real(z);
  const Value y = imag(z);
  const Value keeps_x = (!isfinite(y)) & ((x == 0) | isinf(x));
  return complex(select(keeps_x, x, real_sinh(x) * ir::cos(y)),
                 select(y == 0, y, real_cosh(x) * ir::sin(y)));
}

Value cosh(Value z) {
  if (is_real(z)) return real_cosh(z);
  const Value x = real(z);
  const Value y = imag(z);
  const Value is_on_axis = (y == 0) | ((x == 0) & !isfinite(y));
  return complex(select(isinf(x) & !isfinite(y), kInfinity, real_cosh(x) * ir::cos(y)),
                 select(is_on_axis, copysign(0, x) * copysign(1, y), real_sinh(x) * ir::sin(y)));
}

Value tanh(Value z) {
  if (is_real(z)) return ir::tanh(z);
  const Value x = real(z);
  const Value y = imag(z);
  const Value tangent = ir::tan(y);
  const Value secant_squared = ir::fma(tangent, tangent, 1);
  const Value sine = real_sinh(x);
  // Dividing through by the secant's square keeps the products in range.
  const Value divisor = ir::fma(sine, sine, 1 / secant_squared);
  const Value moderate =
      complex(select(x == 0, x, sine * real_cosh(x) / divisor), tangent / secant_squared / divisor);
  const Value tail =
      select(isinf(x), copysign(0, y), 4 * tangent / secant_squared * ir::exp(-2 * ir::abs(x)));
  const Value is_saturated = (ir::abs(x) > 20) & (isinf(x) | isfinite(y));
  const Value result = select(is_saturated, complex(copysign(1, x), tail), moderate);
  return complex(real(result), select(y == 0, y, imag(result)));
}

Value atanh(Value z) {
  const Value x = real(z);
  const Value a = ir::abs(x);
  if (is_real(z)) return copysign(0.5 * ir::log1p(2 * a / (1 - a)), x);
  const Value y = imag(z);
  const Value distance = ir::hypot(1 - a, y);
  const Value moderate =
      select(distance < 0.25, 0.5 * (log_magnitude(1 + a, y) - ir::log(distance)),
             0.25 * ir::log1p(4 * a / distance / distance));
  const Value is_large = (a > kLarge) | (ir::abs(y) > kLarge);
  const Value angle =
      select(is_large & !ir::isnan(y) & (isinf(y) | !ir::isnan(x)), copysign(pi / 2, y),
             0.5 * ir::atan2(2 * y, (1 - a) * (1 + a) - y * y));
  const Value magnitude = select(is_large, a / distance / distance, moderate);
  return complex(copysign(select(isinf(z) | (a == 0), 0, magnitude), x), angle);
}

Value sin(Value z) { return is_real(z) ? ir::sin(z) : swapped(plain::sinh(swapped(z))); }
Value cos(Value z) { return is_real(z) ? ir::cos(z) : plain::cosh(complex(-imag(z), real(z))); }
Value tan(Value z) { return is_real(z) ? ir::tan(z) : swapped(plain::tanh(swapped(z))); }
Value atan(Value z) { return is_real(z) ? ir::atan(z) : swapped(plain::atanh(swapped(z))); }
Value asinh(Value z) { return is_real(z) ? real_asinh(z) : swapped(plain::asin(swapped(z))); }

Value asin(Value z) {
  if (is_real(z)) return ir::asin(z);
  const Arcs arcs(z);
  return complex(arcs.real_asin, arcs.imag_asin);
}

Value acos(Value z) {
  if (is_real(z)) return ir::acos(z);
  const Arcs arcs(z);
  return complex(arcs.real_acos, -arcs.imag_asin);
}

Value acosh(Value z) {
  if (!is_real(z)) {
    const Arcs arcs(z);
    return complex(ir::abs(arcs.imag_asin), copysign(arcs.real_acos, imag(z)));
  }
  const Value t = z - 1;
  return log_of_twice_or(z, t + ir::sqrt(t * ir::abs(z + 1) - select(t < 0, 1, ir::like(z, 0))));
}

}  // namespace numweft::formulas::plain
