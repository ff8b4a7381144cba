#pragma once

// NumPy's elementwise functions that the array API standard lacks.

#include <utility>

#include "numweft/elementwise.h"

namespace numweft {

NUMWEFT_UNARY(fabs);
NUMWEFT_UNARY(rint);
NUMWEFT_UNARY(deg2rad);
NUMWEFT_UNARY(rad2deg);
NUMWEFT_UNARY(isposinf);
NUMWEFT_UNARY(isneginf);
/// sin(πx) / (πx).
NUMWEFT_UNARY(sinc);
/// The step from `x` to the next float away from 0.
NUMWEFT_UNARY(spacing);
/// How many bits of the magnitude are set, as uint8.
NUMWEFT_UNARY(bitwise_count);

// A number wins over NaN.
NUMWEFT_BINARY(fmax);
NUMWEFT_BINARY(fmin);
/// The remainder that has the sign of `x1`.
NUMWEFT_BINARY(fmod);
/// 0 where `x1` is negative, `x2` where it is 0, and 1 where it is positive.
NUMWEFT_BINARY(heaviside);
NUMWEFT_BINARY(logaddexp2);
NUMWEFT_BINARY(gcd);
NUMWEFT_BINARY(lcm);

/// `x` times 2 to the power `exponent`, which holds integers.
NUMWEFT_API Tensor ldexp(const Tensor& x, const Tensor& exponent);
/// The mantissa, whose magnitude is from 0.5 up to 1, and the int32 exponent that `ldexp` takes.
NUMWEFT_API std::pair<Tensor, Tensor> frexp(const Tensor& x);
/// The fraction and the whole part. Both have the sign of `x`.
NUMWEFT_API std::pair<Tensor, Tensor> modf(const Tensor& x);

}  // namespace numweft
