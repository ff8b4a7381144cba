// The records of operations on bits and on truth values.

#include "ops/elementwise/elementwise.h"

namespace numweft {
namespace {

using ir::Value;

/// Whether a shift count is below the type's width. A negative count is treated as too large.
Value is_within_width(Value count) {
  return ir::cast(count, unsigned_of_size(itemsize(count.type()))) < bit_width(count.type());
}

Value shift_right(Value x, Value count) {
  const Value shifted = x >> ir::select(is_within_width(count), count, bit_width(x.type()) - 1);
  return is_signed_integer(x.type()) ? shifted : ir::select(is_within_width(count), shifted, 0);
}

}  // namespace

// clang-format off
NUMWEFT_DEFINE_BINARY(bitwise_and,
    .doc = "x1 & x2.",
    .dtypes = Dtypes::kIntegerOrBool,
    .value = [](Value a, Value b) { return a & b; });

NUMWEFT_DEFINE_BINARY(bitwise_or,
    .doc = "x1 | x2.",
    .dtypes = Dtypes::kIntegerOrBool,
    .value = [](Value a, Value b) { return a | b; });

NUMWEFT_DEFINE_BINARY(bitwise_xor,
    .doc = "x1 ^ x2.",
    .dtypes = Dtypes::kIntegerOrBool,
    .value = [](Value a, Value b) { return a ^ b; });

NUMWEFT_DEFINE_UNARY(bitwise_invert,
    .doc = "~x.",
    .dtypes = Dtypes::kIntegerOrBool,
    .value = [](Value x) {
      return x ^ (is_signed_integer(x.type()) ? -1 : highest_of(x.type()));
    });

NUMWEFT_DEFINE_BINARY(bitwise_left_shift,
    .doc = "x1 << x2. A count of the width or more gives 0.",
    .dtypes = Dtypes::kInteger,
    .value = [](Value a, Value b) {
      return ir::select(is_within_width(b), a << (b & (bit_width(a.type()) - 1)), 0);
    });

NUMWEFT_DEFINE_BINARY(bitwise_right_shift,
    .doc = "x1 >> x2. A count of the width or more leaves only the sign.",
    .dtypes = Dtypes::kInteger,
    .value = [](Value a, Value b) { return shift_right(a, b); });

NUMWEFT_DEFINE_BINARY(logical_and,
    .doc = "Whether both are true.",
    .dtypes = Dtypes::kLogical,
    .value = [](Value a, Value b) { return a & b; });

NUMWEFT_DEFINE_BINARY(logical_or,
    .doc = "Whether either is true.",
    .dtypes = Dtypes::kLogical,
    .value = [](Value a, Value b) { return a | b; });

NUMWEFT_DEFINE_BINARY(logical_xor,
    .doc = "Whether just one is true.",
    .dtypes = Dtypes::kLogical,
    .value = [](Value a, Value b) { return a ^ b; });

NUMWEFT_DEFINE_UNARY(logical_not,
    .doc = "Whether x is false.",
    .dtypes = Dtypes::kLogical,
    .value = [](Value x) { return !x; });

NUMWEFT_DEFINE_TERNARY(where,
    .doc = "x1 where the condition holds, and x2 elsewhere.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b, Value c) { return ir::select(a, b, c); },
    .has_condition = true,
    .takes_narrow_floats = true);
// clang-format on

}  // namespace numweft
