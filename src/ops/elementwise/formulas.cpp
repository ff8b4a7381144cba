#include "ops/elementwise/formulas.h"

#include "ir/derivative.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/plain_formulas.h"

namespace numweft::formulas {
namespace {

/// The kernel language's rule for a named function, at a real or complex `z`.
Value named_derivative(ir::Function function, Value z) {
  const auto [term, is_reciprocal] =
      ir::elementary_derivative(function, z, {sqrt, exp, sin, cos, tan, tanh});
  return is_reciprocal ? 1 / term : term;
}

}  // namespace

Value sigmoid(Value x) {
  return ElementPartials([](Value z) { return sigmoid(z) * sigmoid(-z); })
      .attach(1 / (ir::exp(-x) + 1), {x});
}

#define NUMWEFT_WITH_DERIVATIVE(name, derivative)                                           \
  Value name(Value x) {                                                                     \
    return ElementPartials([](Value z) { return derivative; }).attach(plain::name(x), {x}); \
  }                                                                                         \
  static_assert(true)
#define NUMWEFT_NAMED(name) NUMWEFT_WITH_DERIVATIVE(name, named_derivative(ir::Function::name, z))

NUMWEFT_NAMED(sqrt);
NUMWEFT_NAMED(exp);
NUMWEFT_NAMED(expm1);
NUMWEFT_NAMED(log);
NUMWEFT_NAMED(log1p);
NUMWEFT_NAMED(sin);
NUMWEFT_NAMED(cos);
NUMWEFT_NAMED(tan);
NUMWEFT_NAMED(asin);
NUMWEFT_NAMED(acos);
NUMWEFT_NAMED(atan);
NUMWEFT_NAMED(tanh);

// The kernel language has no names for these.
NUMWEFT_WITH_DERIVATIVE(sinh, formulas::cosh(z));
NUMWEFT_WITH_DERIVATIVE(cosh, formulas::sinh(z));
NUMWEFT_WITH_DERIVATIVE(asinh, 1 / (is_complex(z.type()) ? formulas::sqrt(1 + z * z)
                                                         : ir::hypot(z, ir::like(z, 1))));
NUMWEFT_WITH_DERIVATIVE(acosh, 1 / (formulas::sqrt(z - 1) * formulas::sqrt(z + 1)));
NUMWEFT_WITH_DERIVATIVE(atanh, 1 / ((1 - z) * (1 + z)));

}  // namespace numweft::formulas
