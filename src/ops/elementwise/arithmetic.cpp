// The records of arithmetic and comparison.

#include <functional>

#include "ir/double_double.h"
#include "ops/elementwise/elementwise.h"

namespace numweft {

using ir::DoubleDouble;
using ir::Value;
using ir::Values;

namespace {

template <class Operator>
Value rounded_once(const Values& high, const Values& low) {
  return Operator()(DoubleDouble{high[0], low[0]}, DoubleDouble{high[1], low[1]}).high;
}

}  // namespace

// clang-format off
NUMWEFT_DEFINE_BINARY(add,
    .doc = "x1 + x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a + b; },
    .in_pairs = rounded_once<std::plus<>>);

NUMWEFT_DEFINE_BINARY(subtract,
    .doc = "x1 - x2.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value a, Value b) { return a - b; },
    .in_pairs = rounded_once<std::minus<>>);

NUMWEFT_DEFINE_BINARY(multiply,
    .doc = "x1 * x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a * b; },
    .in_pairs = rounded_once<std::multiplies<>>);

NUMWEFT_DEFINE_BINARY(divide,
    .doc = "x1 / x2. Integers give the default float.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value a, Value b) { return a / b; },
    .in_pairs = rounded_once<std::divides<>>);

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
    .value = [](Value a, Value b, Value c) { return ir::fma(a, b, c); },
    .in_pairs = [](const Values& high, const Values& low) {
      return (DoubleDouble{high[0], low[0]} * DoubleDouble{high[1], low[1]} + DoubleDouble{high[2], low[2]}).high;
    });

NUMWEFT_DEFINE_TERNARY(add_mul,
    .doc = "(x1 + x2) * x3, in one pass.",
    .dtypes = Dtypes::kNumeric,
    .value = [](Value a, Value b, Value c) { return (a + b) * c; },
    .in_pairs = [](const Values& high, const Values& low) {
      return ((DoubleDouble{high[0], low[0]} + DoubleDouble{high[1], low[1]}) * DoubleDouble{high[2], low[2]}).high;
    });

NUMWEFT_DEFINE_BINARY(equal,
    .doc = "x1 == x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a == b; },
    .compares = true);

NUMWEFT_DEFINE_BINARY(not_equal,
    .doc = "x1 != x2.",
    .dtypes = Dtypes::kAll,
    .value = [](Value a, Value b) { return a != b; },
    .compares = true);

NUMWEFT_DEFINE_BINARY(less,
    .doc = "x1 < x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a < b; },
    .compares = true);

NUMWEFT_DEFINE_BINARY(less_equal,
    .doc = "x1 <= x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a <= b; },
    .compares = true);

NUMWEFT_DEFINE_BINARY(greater,
    .doc = "x1 > x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a > b; },
    .compares = true);

NUMWEFT_DEFINE_BINARY(greater_equal,
    .doc = "x1 >= x2.",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value a, Value b) { return a >= b; },
    .compares = true);
// clang-format on

}  // namespace numweft
