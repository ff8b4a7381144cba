// The records of NumPy's elementwise functions that the array API standard lacks.

#include "numweft/numpy/elementwise.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/double_double.h"
#include "ir/repeat.h"
#include "numweft/autograd.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using ir::select;
using ir::Value;
using ir::Values;
using std::numbers::pi;

/// The magnitude of an integer, as an unsigned one of 32 or 64 bits. That holds the lowest too.
Value magnitude_of(Value x) {
  const Value bits = ir::cast(x, itemsize(x.type()) == 8 ? uint64 : uint32);
  return is_signed_integer(x.type()) ? select(x < 0, 0 - bits, bits) : bits;
}

/// The bits are added in pairs, then in fours, then in bytes, and a product adds the bytes.
Value count_bits(Value x) {
  Value bits = magnitude_of(x);
  const int width = bit_width(bits.type());
  const uint64_t ones = UINT64_MAX >> (64 - width);
  bits = bits - (bits >> 1 & ones / 3);
  bits = (bits & ones / 5) + (bits >> 2 & ones / 5);
  bits = (bits + (bits >> 4)) & ones / 17;
  return ir::cast(bits * (ones / 255) >> (width - 8), uint8);
}

/// Euclid's algorithm, for unsigned integers. Fibonacci numbers take it longest.
Value common_divisor(Value a, Value b) {
  constexpr int kMostSteps = 96;
  return ir::repeat({b != 0, a, b}, kMostSteps, [](Value /*going*/, Value large, Value small) {
    const Value rest = large % ir::maximum(small, 1);
    return Values{rest != 0, small, rest};
  })[1];
}

Value common_multiple(Value a, Value b) { return a / ir::maximum(common_divisor(a, b), 1) * b; }

Value truncated_remainder(Value a, Value b) {
  // The hardware traps on 0, and on the lowest integer over -1.
  if (is_integer(a.type()))
    return a % select(is_signed_integer(a.type()) ? (b == 0) | (b == -1) : b == 0, 1, b);
  const Value rest = ir::fmod(a, b);
  return ir::differentiated_as(rest, a - ir::held_constant(ir::rint((a - rest) / b)) * b);
}

/// `x`, or `other` where that is NaN.
Value number_or(Value x, Value other) { return select(ir::isnan(x), other, x); }

Value equals_infinity(Value x, double infinity) {
  return is_floating(x.type()) ? x == infinity : x != x;
}

Value normalized_sine(Value x) {
  const Value angle = formulas::scale(x, pi);
  const Value value = select(angle == 0, 1, formulas::sin(angle) / angle);
  // The derivatives of the quotient cancel near 0, so there they are those of Taylor's series.
  const Value is_near = ir::abs(angle) < 1;
  const Value near = select(is_near, angle, 0);
  const Value far = select(is_near, 1, angle);
  Value series = ir::like(x, 1);
  for (int k = 18; k > 0; k -= 2)
    series = 1 - formulas::scale(series * (near * near), 1.0 / (k * (k + 1)));
  return ir::differentiated_as(value, select(is_near, series, formulas::sin(far) / far));
}

Value step_outwards(Value x) {
  const DType work = compute_dtype(x.type());
  const DType bits = unsigned_of_size(itemsize(x.type()));
  const Value wide = ir::cast(x, work);
  const Value next = ir::bitcast(select(wide == 0, 0, ir::bitcast(x, bits)) + 1, x.type());
  return ir::held_constant(ir::cast(next, work) - wide);
}

/// Where float32 or float64 keeps its exponent.
struct Encoding {
  explicit Encoding(DType type)
      : bits(signed_of_size(itemsize(type))),
        fraction_bits(type == float64 ? 52 : 23),
        bias(type == float64 ? 1023 : 127) {}

  DType bits;
  int fraction_bits;
  int bias;
};

/// x times 2 to the whole power n, as three products. The last takes as much of n as it can, so a
/// subnormal result is rounded only once.
Value times_power_of_two(Value x, Value n) {
  const Encoding encoding(x.type());
  Value left = ir::cast(ir::minimum(ir::maximum(n, -4096), 4096), int32);
  Values factors;
  for (int step = 0; step < 3; ++step) {
    const Value part = ir::minimum(ir::maximum(left, 1 - encoding.bias), encoding.bias);
    factors.push_back(ir::bitcast(
        ir::cast(part + encoding.bias, encoding.bits) << encoding.fraction_bits, x.type()));
    left = left - part;
  }
  return ir::rounded(ir::rounded(x * factors[2]) * factors[1]) * factors[0];
}

/// The int32 e for which the magnitude of x is from 2ᵉ⁻¹ up to 2ᵉ, or 0 if there is none.
Value exponent_of(Value x) {
  const Encoding encoding(x.type());
  const Value is_subnormal = ir::abs(x) < finfo(x.type()).smallest_normal;
  const Value normal = ir::abs(select(is_subnormal, x * 0x1p64, x));
  const Value field = ir::cast(ir::bitcast(normal, encoding.bits) >> encoding.fraction_bits, int32);
  return select((normal == 0) | !ir::isfinite(x), 0,
                select(is_subnormal, field - 64, field) - (encoding.bias - 1));
}

/// x, with the exponent of 0.5 in place of its own.
Value mantissa_of(Value x) {
  const Encoding encoding(x.type());
  const Value normal = select(ir::abs(x) < finfo(x.type()).smallest_normal, x * 0x1p64, x);
  const Value rest = ir::bitcast(normal, encoding.bits) &
                     ~(int64_t{2 * encoding.bias + 1} << encoding.fraction_bits);
  const Value mantissa =
      ir::bitcast(rest | int64_t{encoding.bias - 1} << encoding.fraction_bits, x.type());
  return select((normal == 0) | !ir::isfinite(x), x, mantissa);
}

// clang-format off
constexpr Elementwise kLdexp{.name = "ldexp", .doc = "", .dtypes = Dtypes::kRealFloating,
    .value = [](Value x, Value n) { return times_power_of_two(x, n); }};
constexpr Elementwise kFraction{.name = "modf", .doc = "", .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) {
      return ir::differentiated_as(ir::copysign(select(ir::isinf(x), 0, x - ir::trunc(x)), x), x);
    }};

}  // namespace

NUMWEFT_DEFINE_UNARY(fabs,
    .doc = "The magnitude of a real x, as a float.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return ir::abs(x); });

NUMWEFT_DEFINE_UNARY(rint,
    .doc = "The nearest whole number, as a float. A half goes to the even one.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) {
      return is_complex(x.type()) ? ir::complex(ir::rint(ir::real(x)), ir::rint(ir::imag(x)))
                                  : ir::rint(x);
    });

NUMWEFT_DEFINE_UNARY(deg2rad,
    .doc = "Radians, from degrees.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return x * (pi / 180); });

NUMWEFT_DEFINE_UNARY(rad2deg,
    .doc = "Degrees, from radians.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return x * (180 / pi); });

NUMWEFT_DEFINE_UNARY(isposinf,
    .doc = "Whether x is positive infinity.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value x) { return equals_infinity(x, INFINITY); });

NUMWEFT_DEFINE_UNARY(isneginf,
    .doc = "Whether x is negative infinity.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value x) { return equals_infinity(x, -INFINITY); });

NUMWEFT_DEFINE_UNARY(sinc,
    .doc = "sin(pi * x) / (pi * x), which is 1 at 0.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return normalized_sine(x); });

NUMWEFT_DEFINE_UNARY(spacing,
    .doc = "The step from x to the next float away from 0.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return step_outwards(x); },
    .takes_narrow_floats = true);

NUMWEFT_DEFINE_UNARY(bitwise_count,
    .doc = "How many bits of the magnitude of x are set.",
    .dtypes = Dtypes::kIntegerOrBool,
    .value = [](Value x) { return count_bits(x); });

NUMWEFT_DEFINE_BINARY(fmax,
    .doc = "The larger of x1 and x2. A number wins over NaN.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return ir::maximum(number_or(a, b), number_or(b, a)); });

NUMWEFT_DEFINE_BINARY(fmin,
    .doc = "The smaller of x1 and x2. A number wins over NaN.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return ir::minimum(number_or(a, b), number_or(b, a)); });

NUMWEFT_DEFINE_BINARY(fmod,
    .doc = "The remainder that has the sign of x1. An integer over 0 leaves 0.",
    .dtypes = Dtypes::kReal,
    .value = [](Value a, Value b) { return truncated_remainder(a, b); });

NUMWEFT_DEFINE_BINARY(heaviside,
    .doc = "0 where x1 is negative, x2 where it is 0, and 1 where it is positive.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x, Value middle) {
      return select(x == 0, middle, select(ir::isnan(x), NAN, ir::cast(x > 0, x.type())));
    });

NUMWEFT_DEFINE_BINARY(logaddexp2,
    .doc = "log2(2**x1 + 2**x2), without overflow.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) {
      const Value gap = select(a == b, 0, ir::abs(a - b));
      return ir::maximum(a, b) + ir::log1p(ir::exp2(-gap)) * std::numbers::log2e;
    },
    .derivative = [](Value a, Value b) {
      const Value lead = select(ir::isinf(a) & (a == b), 0, a - b) * std::numbers::ln2;
      return Values{formulas::sigmoid(lead), formulas::sigmoid(-lead)};
    });

NUMWEFT_DEFINE_BINARY(gcd,
    .doc = "The greatest common divisor.",
    .dtypes = Dtypes::kInteger,
    .value = [](Value a, Value b) {
      return ir::cast(common_divisor(magnitude_of(a), magnitude_of(b)), a.type());
    });

NUMWEFT_DEFINE_BINARY(lcm,
    .doc = "The least common multiple. It wraps, as products do.",
    .dtypes = Dtypes::kInteger,
    .value = [](Value a, Value b) {
      return ir::cast(common_multiple(magnitude_of(a), magnitude_of(b)), a.type());
    });
// clang-format on

Tensor ldexp(const Tensor& x, const Tensor& exponent) {
  if (is_floating(exponent.dtype()))
    fail<TypeError>("ldexp: the exponent is an integer, not {}", exponent.dtype());
  const DType dtype = real_float_for("ldexp", x.dtype());
  const DType work = compute_dtype(dtype);
  // An exponent that this cast rounds is far beyond every float's range.
  return converted(apply_elementwise(kLdexp, {{converted(x, work), converted(exponent, work)}}),
                   dtype);
}

std::pair<Tensor, Tensor> frexp(const Tensor& x) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = real_float_for("frexp", x.dtype());
  const ir::Formula& formula = formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula("frexp", {dtype}, [&](const Values& v) {
      const Value wide = ir::cast(v[0], compute_dtype(dtype));
      const Value mantissa = ir::with_derivative(mantissa_of(wide), {wide}, [](const Values& at) {
        return Values{
            ir::held_constant(times_power_of_two(ir::like(at[0], 1), -exponent_of(at[0])))};
      });
      return Values{ir::cast(mantissa, dtype), exponent_of(wide)};
    });
  });
  const Tensors parts = apply_formula("frexp", {&formula, x.shape(), {MapArgument::tensor()}},
                                      {{converted(x, dtype)}});
  return {parts[0], parts[1]};
}

std::pair<Tensor, Tensor> modf(const Tensor& x) {
  const Tensor floats = converted(x, real_float_for("modf", x.dtype()));
  return {apply_elementwise(kFraction, {{Operand(floats)}}), trunc(floats)};
}

}  // namespace numweft
