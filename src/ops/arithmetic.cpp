// The records of arithmetic and comparison.

#include "ops/elementwise.h"

namespace numweft {

using ir::Value;

// clang-format off
NUMWEFT_DEFINE_BINARY(add,
    .doc = "x1 + x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a + b; });

NUMWEFT_DEFINE_BINARY(subtract,
    .doc = "x1 - x2.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value a, Value b) { return a - b; });

NUMWEFT_DEFINE_BINARY(multiply,
    .doc = "x1 * x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a * b; });

NUMWEFT_DEFINE_BINARY(divide,
    .doc = "x1 / x2. Integers give the default float.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value a, Value b) { return a / b; });

NUMWEFT_DEFINE_BINARY(maximum,
    .doc = "The larger of x1 and x2. NaN wins.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return ir::maximum(a, b); });

NUMWEFT_DEFINE_BINARY(minimum,
    .doc = "The smaller of x1 and x2. NaN wins.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return ir::minimum(a, b); });

NUMWEFT_DEFINE_UNARY(negative,
    .doc = "-x.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value x) { return -x; });

NUMWEFT_DEFINE_UNARY(positive,
    .doc = "+x.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value x) { return x; });

NUMWEFT_DEFINE_UNARY(abs,
    .doc = "The magnitude of x.",
    .dtypes = Dtypes::kAll,
    .value = [](Value x) { return ir::abs(x); });

NUMWEFT_DEFINE_UNARY(square,
    .doc = "x * x.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value x) { return x * x; });

NUMWEFT_DEFINE_TERNARY(fma,
    .doc = "x1 * x2 + x3, rounded once in float32 and float64.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value a, Value b, Value c) { return ir::fma(a, b, c); });

NUMWEFT_DEFINE_TERNARY(add_mul,
    .doc = "(x1 + x2) * x3, in one pass.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value a, Value b, Value c) { return (a + b) * c; });

NUMWEFT_DEFINE_BINARY(equal,
    .doc = "x1 == x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a == b; });

NUMWEFT_DEFINE_BINARY(not_equal,
    .doc = "x1 != x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a != b; });

NUMWEFT_DEFINE_BINARY(less,
    .doc = "x1 < x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a < b; });

NUMWEFT_DEFINE_BINARY(less_equal,
    .doc = "x1 <= x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a <= b; });

NUMWEFT_DEFINE_BINARY(greater,
    .doc = "x1 > x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a > b; });

NUMWEFT_DEFINE_BINARY(greater_equal,
    .doc = "x1 >= x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a >= b; });
// clang-format on

}  // namespace numweft
