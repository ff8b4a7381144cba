#include "ops/elementwise/formulas.h"

#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/plain_formulas.h"

namespace numweft::formulas {
namespace {

Value squared(Value z) { return z * z; }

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

NUMWEFT_WITH_DERIVATIVE(sqrt, 0.5 / formulas::sqrt(z));
NUMWEFT_WITH_DERIVATIVE(exp, formulas::exp(z));
NUMWEFT_WITH_DERIVATIVE(expm1, formulas::exp(z));
NUMWEFT_WITH_DERIVATIVE(log, 1 / z);
NUMWEFT_WITH_DERIVATIVE(log1p, 1 / (z + 1));
NUMWEFT_WITH_DERIVATIVE(sin, formulas::cos(z));
NUMWEFT_WITH_DERIVATIVE(cos, -formulas::sin(z));
NUMWEFT_WITH_DERIVATIVE(tan, 1 + squared(formulas::tan(z)));
NUMWEFT_WITH_DERIVATIVE(asin, 1 / formulas::sqrt((1 - z) * (1 + z)));
NUMWEFT_WITH_DERIVATIVE(acos, -1 / formulas::sqrt((1 - z) * (1 + z)));
NUMWEFT_WITH_DERIVATIVE(atan, 1 / (1 + z * z));
NUMWEFT_WITH_DERIVATIVE(sinh, formulas::cosh(z));
NUMWEFT_WITH_DERIVATIVE(cosh, formulas::sinh(z));
NUMWEFT_WITH_DERIVATIVE(tanh, (1 - formulas::tanh(z)) * (1 + formulas::tanh(z)));
NUMWEFT_WITH_DERIVATIVE(asinh, 1 / (is_complex(z.type()) ? formulas::sqrt(1 + z * z)
                                                         : ir::hypot(z, ir::like(z, 1))));
NUMWEFT_WITH_DERIVATIVE(acosh, 1 / (formulas::sqrt(z - 1) * formulas::sqrt(z + 1)));
NUMWEFT_WITH_DERIVATIVE(atanh, 1 / ((1 - z) * (1 + z)));

}  // namespace numweft::formulas
