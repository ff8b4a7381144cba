#pragma once

// Products of floats, carried as a significand and an int64 exponent. A back end multiplies in an
// order of its own, in which plain partial products could overflow though the whole does not.

#include "ir/formula.h"

namespace numweft::ir {

/// Splits `z` into a significand below 4 in magnitude and an exponent, much as frexp does. Zeros,
/// infinities and NaN stay as they are. It takes real or complex floats, but not narrow ones.
Values split_exponent(Value z);
/// Multiplies two (significand, exponent) pairs, giving another. Values after the first two of `a`
/// or `b` are ignored.
Values multiply_split(const Values& a, const Values& b);
/// The float that a pair stands for.
Value join_exponent(const Values& pair);

/// The same dtypes give the same object, by which a back end can know it.
const Reduction& scaled_product(DType input, DType result);

}  // namespace numweft::ir
