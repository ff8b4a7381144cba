// The records of roots, exponentials, logarithms and trigonometry.

#include <numbers>

#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"

namespace numweft {

using ir::Value;

namespace {

// These take a double-double angle, and use the angle-sum identities. The low part of a large
// integer may itself be many turns, so it cannot be treated as a small correction.
Value sine_of_pair(const ir::Values& high, const ir::Values& low) {
  return ir::sin(high[0]) * ir::cos(low[0]) + ir::cos(high[0]) * ir::sin(low[0]);
}
Value cosine_of_pair(const ir::Values& high, const ir::Values& low) {
  return ir::cos(high[0]) * ir::cos(low[0]) - ir::sin(high[0]) * ir::sin(low[0]);
}
Value tangent_of_pair(const ir::Values& high, const ir::Values& low) {
  return sine_of_pair(high, low) / cosine_of_pair(high, low);
}

}  // namespace

// clang-format off
NUMWEFT_DEFINE_UNARY(sqrt,
    .doc = "The square root.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::sqrt(x); });

NUMWEFT_DEFINE_UNARY(exp,
    .doc = "e to the power x.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::exp(x); });

NUMWEFT_DEFINE_UNARY(expm1,
    .doc = "exp(x) - 1, accurate near 0.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::expm1(x); });

NUMWEFT_DEFINE_UNARY(log,
    .doc = "The natural logarithm.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::log(x); });

NUMWEFT_DEFINE_UNARY(log1p,
    .doc = "log(1 + x), accurate near 0.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::log1p(x); });

NUMWEFT_DEFINE_UNARY(sin,
    .doc = "The sine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::sin(x); },
    .in_pairs = sine_of_pair);

NUMWEFT_DEFINE_UNARY(cos,
    .doc = "The cosine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::cos(x); },
    .in_pairs = cosine_of_pair);

NUMWEFT_DEFINE_UNARY(tan,
    .doc = "The tangent.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::tan(x); },
    .in_pairs = tangent_of_pair);

NUMWEFT_DEFINE_UNARY(asin,
    .doc = "The inverse sine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::asin(x); });

NUMWEFT_DEFINE_UNARY(acos,
    .doc = "The inverse cosine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::acos(x); });

NUMWEFT_DEFINE_UNARY(atan,
    .doc = "The inverse tangent.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::atan(x); });

NUMWEFT_DEFINE_UNARY(sinh,
    .doc = "The hyperbolic sine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::sinh(x); });

NUMWEFT_DEFINE_UNARY(cosh,
    .doc = "The hyperbolic cosine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::cosh(x); });

NUMWEFT_DEFINE_UNARY(tanh,
    .doc = "The hyperbolic tangent.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::tanh(x); });

NUMWEFT_DEFINE_UNARY(asinh,
    .doc = "The inverse hyperbolic sine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::asinh(x); });

NUMWEFT_DEFINE_UNARY(acosh,
    .doc = "The inverse hyperbolic cosine.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::acosh(x); });

NUMWEFT_DEFINE_UNARY(atanh,
    .doc = "The inverse hyperbolic tangent.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) { return formulas::atanh(x); });

NUMWEFT_DEFINE_UNARY(rsqrt,
    .doc = "1 / sqrt(x).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return 1 / ir::sqrt(x); });

NUMWEFT_DEFINE_UNARY(cbrt,
    .doc = "The real cube root.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return ir::cbrt(x); });

NUMWEFT_DEFINE_UNARY(exp2,
    .doc = "2 to the power x.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) {
      return is_complex(x.type()) ? formulas::exp(formulas::scale(x, std::numbers::ln2))
                                  : ir::exp2(x);
    });

NUMWEFT_DEFINE_UNARY(log2,
    .doc = "The logarithm to base 2.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) {
      return is_complex(x.type()) ? formulas::scale(formulas::log(x), std::numbers::log2e)
                                  : ir::log2(x);
    });

NUMWEFT_DEFINE_UNARY(log10,
    .doc = "The logarithm to base 10.",
    .dtypes = Dtypes::kFloating,
    .value = [](Value x) {
      return is_complex(x.type()) ? formulas::scale(formulas::log(x), std::numbers::log10e)
                                  : ir::log10(x);
    });

NUMWEFT_DEFINE_BINARY(atan2,
    .doc = "The angle of the point (x2, x1).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return ir::atan2(a, b); });

NUMWEFT_DEFINE_BINARY(hypot,
    .doc = "sqrt(x1**2 + x2**2), without overflow.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return ir::hypot(a, b); });

NUMWEFT_DEFINE_BINARY(logaddexp,
    .doc = "log(exp(x1) + exp(x2)), without overflow.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) {
      const Value gap = ir::select(a == b, 0, ir::abs(a - b));
      return ir::maximum(a, b) + ir::log1p(ir::exp(-gap));
    },
    .derivative = [](Value a, Value b) {
      const Value gap = ir::differentiated_as(ir::select(a == b, 0, a - b), a - b);
      return ir::Values{formulas::sigmoid(gap), formulas::sigmoid(-gap)};
    });
// clang-format on

}  // namespace numweft
