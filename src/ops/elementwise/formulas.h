#pragma once

// The elementary functions of plain_formulas.h, each with its derivative.

#include "ir/arithmetic.h"

namespace numweft::formulas {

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

/// The logistic function, for real floats only.
Value sigmoid(Value x);

/// Multiplies each part of `z` by a real number. A complex product would turn an infinity in one
/// part into NaN in the other.
inline Value scale(Value z, double factor) {
  return is_complex(z.type()) ? ir::complex(ir::real(z) * factor, ir::imag(z) * factor)
                              : z * factor;
}

}  // namespace numweft::formulas
