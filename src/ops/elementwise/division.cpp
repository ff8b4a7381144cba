// The records of floored division and of powers.

#include "ir/double_double.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"

namespace numweft {
namespace {

using ir::Value;

struct Division {
  Value quotient;
  Value remainder;
};

Division divide_integers(Value a, Value b) {
  // Integer division traps for a divisor of 0, and for the lowest value divided by -1. Divide by 1
  // in those cases, and correct the result afterwards.
  const bool is_signed = is_signed_integer(a.type());
  const Value divisor = ir::select(is_signed ? (b == 0) | (b == -1) : b == 0, 1, b);
  const Value rest = a % divisor;
  if (!is_signed) return {ir::select(b == 0, 0, a / divisor), rest};
  const Value overshoots = (rest != 0) & ((rest ^ b) < 0);
  return {ir::select(divisor != b, a * b, a / divisor - ir::cast(overshoots, a.type())),
          ir::select(overshoots, rest + b, rest)};
}

/// fmod is exact, so the quotient is found from it, and not by rounding a / b down.
Division divide_floats(Value a, Value b) {
  const Value rest = ir::fmod(a, b);
  const Value overshoots = (rest != 0) & ((rest < 0) != (b < 0));
  const Value whole = ir::rint((a - rest) / b) - ir::cast(overshoots, a.type());
  const Value plain = a / b;
  return {ir::select(ir::isinf(b) | (!ir::isfinite(whole)), plain, ir::copysign(whole, plain)),
          ir::select(rest == 0, ir::copysign(0, b), ir::select(overshoots, rest + b, rest))};
}

Division floored(Value a, Value b) {
  if (is_integer(a.type())) return divide_integers(a, b);
  const auto [quotient, remainder] = divide_floats(a, b);
  const Value whole = ir::held_constant(quotient);
  return {whole, ir::differentiated_as(remainder, a - whole * b)};
}

/// Floored division of double-double operands. The quotient of the high parts is nearly right, and
/// the remainder that it leaves is small enough to be divided again as a correction.
Division divide_pairs(const ir::Values& high, const ir::Values& low) {
  const Value b = high[1];
  const Value rest = ir::fmod(high[0], b);
  const Value first = ir::rint((high[0] - rest) / b);
  const Value low_rest = ir::fmod(low[0], b);
  const ir::DoubleDouble left = ir::two_sum(rest, low_rest) - ir::two_product(first, low[1]);
  const Value guess = ir::floor(left.high / b);
  const ir::DoubleDouble divisor{b, low[1]};
  const Value left_over = (left - divisor * ir::DoubleDouble::of(guess)).high;
  const Value steps = guess + divide_floats(left_over, b).quotient;
  return {first + (ir::rint((low[0] - low_rest) / b) + steps),
          (left - divisor * ir::DoubleDouble::of(steps)).high};
}

/// Exponentiation by squaring, for exponents of `bits` bits. It wraps on overflow, as
/// multiplication does.
Value integer_power(Value base, Value exponent, int bits) {
  Value power = ir::like(base, 1);
  for (int bit = 0; bit < bits; ++bit, base = base * base) {
    power = ir::select((exponent >> bit & 1) != 0, power * base, power);
  }
  return power;
}

Value power_of(Value a, Value b) {
  if (is_real_float(a.type())) return ir::pow(a, b);
  if (is_complex(a.type())) {
    const Value general =
        ir::select((a == 0) & (ir::real(b) > 0), 0, formulas::exp(b * formulas::log(a)));
    const ElementPartials partials = [](Value x, Value y) {
      return ir::Values{y * power_of(ir::select((x == 0) & (y == 0), 1, x), y - 1),
                        power_of(x, y) * formulas::log(ir::select(x == 0, 1, x))};
    };
    return partials.attach(
        ir::select(b == 0, 1, ir::select(b == 1, a, ir::select(b == 2, a * a, general))), {a, b});
  }
  const Value power = integer_power(a, b, bit_width(a.type()));
  return is_signed_integer(a.type()) ? ir::select((b < 0) & (ir::abs(a) != 1), 0, power) : power;
}

constexpr int kSmallExponentBits = 3;
constexpr Elementwise kSquare{
    .name = "pow", .doc = "", .dtypes = Dtypes::kNumeric, .value = [](Value a, Value /*two*/) {
      return a * a;
    }};
constexpr Elementwise kCube{
    .name = "pow", .doc = "", .dtypes = Dtypes::kNumeric, .value = [](Value a, Value /*three*/) {
      return a * a * a;
    }};
constexpr Elementwise kInverse{.name = "pow",
                               .doc = "",
                               .dtypes = Dtypes::kFloating,
                               .value = [](Value a, Value /*minus_one*/) { return 1 / a; }};
// Unlike sqrt, pow(x, 0.5) gives +0 for -0, and +infinity for -infinity.
constexpr Elementwise kRoot{
    .name = "pow", .doc = "", .dtypes = Dtypes::kReal, .value = [](Value a, Value /*half*/) {
      return ir::sqrt(ir::select(a == -INFINITY, INFINITY, a + 0));
    }};
/// x to the power -0.5 or -1.5, as distances and forces have them. Its slope is that of `pow`.
template <bool kIsCubed>
constexpr Elementwise kInverseRoot{
    .name = "pow",
    .doc = "",
    .dtypes = Dtypes::kReal,
    .value =
        [](Value a, Value /*exponent*/) {
          const Value base = ir::select(a == -INFINITY, INFINITY, a + 0);
          const Value inverse = 1 / ir::sqrt(base);
          return kIsCubed ? inverse / base : inverse;
        },
    .derivative = [](Value a, Value b) { return ir::Values{b * power_of(a, b - 1), {}}; }};
constexpr Elementwise kSmallPower{
    .name = "pow", .doc = "", .dtypes = Dtypes::kInteger, .value = [](Value a, Value b) {
      return integer_power(a, b, kSmallExponentBits);
    }};

const Elementwise* cheaper_power(std::span<const Operand> operands) {
  if (operands[0].tensor() == nullptr || operands[1].tensor() != nullptr) return nullptr;
  const Scalar& exponent = operands[1].scalar();
  if (exponent.complex() == 2.0) return &kSquare;
  if (exponent.complex() == 3.0) return &kCube;
  if (exponent.complex() == -1.0 && is_floating(operands[0].tensor()->dtype())) return &kInverse;
  if (exponent.kind() != Scalar::Kind::kComplex && !is_complex(operands[0].tensor()->dtype())) {
    if (exponent.real() == 0.5) return &kRoot;
    if (exponent.real() == -0.5) return &kInverseRoot<false>;
    if (exponent.real() == -1.5) return &kInverseRoot<true>;
  }
  const bool is_small = exponent.kind() == Scalar::Kind::kInteger && exponent.real() >= 0 &&
                        exponent.real() < (1 << kSmallExponentBits);
  return is_small && is_integer(operands[0].tensor()->dtype()) ? &kSmallPower : nullptr;
}

}  // namespace

// clang-format off
NUMWEFT_DEFINE_BINARY(floor_divide,
    .doc = "x1 / x2, rounded down. An integer over 0 gives 0.",
    .dtypes = Dtypes::kReal,
    .value = [](Value a, Value b) { return floored(a, b).quotient; },
    .in_pairs = [](const ir::Values& high, const ir::Values& low) {
      return divide_pairs(high, low).quotient;
    });

NUMWEFT_DEFINE_BINARY(remainder,
    .doc = "What floor_divide leaves. It has the sign of x2.",
    .dtypes = Dtypes::kReal,
    .value = [](Value a, Value b) { return floored(a, b).remainder; },
    .in_pairs = [](const ir::Values& high, const ir::Values& low) {
      return divide_pairs(high, low).remainder;
    });

NUMWEFT_DEFINE_UNARY(reciprocal,
    .doc = "1 / x.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return 1 / x; });

NUMWEFT_DEFINE_BINARY(pow,
    .doc = "x1 to the power x2. A negative power of an integer is truncated.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value a, Value b) { return power_of(a, b); },
    .shortcut = cheaper_power);
// clang-format on

}  // namespace numweft
