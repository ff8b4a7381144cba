#pragma once

#include "conv/conv_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::Divisor;

NUMWEFT_DEVICE u32 operator/(u32 number, const Divisor& divisor) {
  return (__umulhi(number, divisor.multiplier) + number) >> divisor.shift;
}

/// Returns the remainder, and leaves the quotient in `number`.
NUMWEFT_DEVICE int take_digit(u32& number, const Divisor& divisor) {
  const u32 whole = number;
  number = whole / divisor;
  return whole - number * divisor.value;
}
