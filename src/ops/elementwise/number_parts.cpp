// The records that round a number, or look at its sign, its class or its parts.

#include "ops/elementwise/elementwise.h"

namespace numweft {
namespace {

using ir::Value;

/// Integers are whole already.
Value rounded(ir::Function function, Value x) {
  if (is_complex(x.type()))
    return ir::complex(rounded(function, ir::real(x)), rounded(function, ir::imag(x)));
  return is_floating(x.type()) ? ir::call(function, {x}) : x;
}

Value sign_of(Value x) {
  if (is_complex(x.type())) {
    const Value size = ir::select(x == 0, 1, ir::abs(x));
    return ir::select(x == 0, 0, ir::complex(ir::real(x) / size, ir::imag(x) / size));
  }
  const Value sign = ir::cast(x > 0, x.type()) - ir::cast(x < 0, x.type());
  return ir::select(ir::isnan(x), x, sign);
}

/// Floats of one sign are ordered as their bits are, so the next float is found by adding or
/// subtracting 1.
Value next_after(Value from, Value toward) {
  const DType type = from.type();
  const DType bits = unsigned_of_size(itemsize(type));
  const Value a = ir::cast(from, compute_dtype(type));
  const Value b = ir::cast(toward, compute_dtype(type));
  const Value stepped =
      ir::select((a < b) ^ (a < 0), ir::bitcast(from, bits) + 1, ir::bitcast(from, bits) - 1);
  const Value tiniest = (ir::bitcast(toward, bits) & uint64_t{1} << (bit_width(type) - 1)) | 1;
  const Value next = ir::bitcast(ir::select(a == 0, tiniest, stepped), type);
  return ir::select(ir::isnan(a), from, ir::select((a == b) | ir::isnan(b), toward, next));
}

}  // namespace

// clang-format off
NUMWEFT_DEFINE_UNARY(ceil,
    .doc = "The nearest whole number that is not below x.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value x) { return rounded(ir::Function::ceil, x); });

NUMWEFT_DEFINE_UNARY(floor,
    .doc = "The nearest whole number that is not above x.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value x) { return rounded(ir::Function::floor, x); });

NUMWEFT_DEFINE_UNARY(trunc,
    .doc = "x without its fraction.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value x) { return rounded(ir::Function::trunc, x); });

NUMWEFT_DEFINE_UNARY(round,
    .doc = "The nearest whole number. A half goes to the even one.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return rounded(ir::Function::rint, x); });

NUMWEFT_DEFINE_UNARY(sign,
    .doc = "-1, 0 or 1, or x / abs(x) for a complex x.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value x) { return sign_of(x); });

NUMWEFT_DEFINE_UNARY(signbit,
    .doc = "Whether the sign bit is set.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return ir::signbit(x); });

NUMWEFT_DEFINE_BINARY(copysign,
    .doc = "The magnitude of x1 with the sign of x2.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return ir::copysign(a, b); });

NUMWEFT_DEFINE_BINARY(nextafter,
    .doc = "The float next to x1, towards x2.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return next_after(a, b); },
    .takes_narrow_floats = true);

NUMWEFT_DEFINE_UNARY(isnan,
    .doc = "Whether x, or a part of it, is NaN.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return ir::isnan(x); });

NUMWEFT_DEFINE_UNARY(isinf,
    .doc = "Whether x, or a part of it, is infinite.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return ir::isinf(x); });

NUMWEFT_DEFINE_UNARY(isfinite,
    .doc = "Whether x is neither infinite nor NaN.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return ir::isfinite(x); });

NUMWEFT_DEFINE_UNARY(real,
    .doc = "The real part.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return ir::real(x); });

NUMWEFT_DEFINE_UNARY(imag,
    .doc = "The imaginary part.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return ir::imag(x); });

NUMWEFT_DEFINE_UNARY(conj,
    .doc = "The complex conjugate.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) {
      return is_complex(x.type()) ? ir::complex(ir::real(x), -ir::imag(x)) : x;
    });

NUMWEFT_DEFINE_UNARY(angle,
    .doc = "The angle from the positive real axis.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return ir::atan2(ir::imag(x), ir::real(x)); });
// clang-format on

}  // namespace numweft
