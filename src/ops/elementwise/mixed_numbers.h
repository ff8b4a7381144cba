#pragma once

// Integers that meet floats. A float32 holds 24 bits of an integer, so converting the integer first
// would lose what a comparison or a difference is about.

#include "ir/arithmetic.h"

namespace numweft {

/// Whether the dtype has integers that a float32 cannot hold.
constexpr bool is_wide_integer(DType t) { return is_integer(t) && itemsize(t) >= 4; }

/// Whether one dtype is an integer and the other a float, which lacks some of those integers.
bool loses_integers(DType a, DType b);

/// What stands for a number when it is compared with the elements of an array. No element lies
/// between the two.
struct Neighbor {
  Scalar value;
  /// The sign of the number less `value`.
  int side = 0;
};

/// The dtype in which elements are compared with a neighbour.
constexpr DType neighbor_dtype(DType t) { return t == bool_ ? uint8 : compute_dtype(t); }

/// Whether a neighbour stands for the number. If not, the usual promotion is exact already.
bool takes_neighbor(DType elements, const Scalar& number);

/// An integer keeps its value, and so does a float beside integers. A float beside floats is
/// rounded to their dtype, so that 0.1 equals a stored 0.1, unless that would make it 0 or
/// infinite. NaN lies above all integers.
Neighbor neighbor_of(const Scalar& number, DType elements);

/// Two floats of one dtype that compare as an integer and a float do, given in either order.
ir::Values comparable(ir::Value a, ir::Value b);

/// `|a - b|` for integers of one dtype, as an unsigned integer, which cannot overflow.
ir::Value integer_gap(ir::Value a, ir::Value b);

/// `a - b` for integers of one dtype, rounded once to `floats`.
ir::Value integer_difference(ir::Value a, ir::Value b, DType floats);

/// What `high`, a finite float32 next to the integer `n`, misses of it.
ir::Value low_part(ir::Value n, ir::Value high);

}  // namespace numweft
