#pragma once

// The elementary functions of real or complex floats, built from the kernel language's named
// functions, without custom derivatives. Complex values follow annex G of the C standard at zeros,
// infinities and NaN.

#include "ir/arithmetic.h"

namespace numweft::formulas::plain {

using ir::Value;

Value sqrt(Value z);
Value exp(Value z);
Value expm1(Value z);
Value log(Value z);
Value log1p(Value z);
Value sin(Value z);
Value cos(Value z);
Value tan(Value z);
Value asin(Value z);
Value acos(Value z);
Value atan(Value z);
Value sinh(Value z);
Value cosh(Value z);
Value tanh(Value z);
Value asinh(Value z);
Value acosh(Value z);
Value atanh(Value z);

}  // namespace numweft::formulas::plain
