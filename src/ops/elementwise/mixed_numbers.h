#pragma once

// Exact comparisons and differences between integers and floats. A float32 holds only 24 bits of an
// integer, so converting the integer first could lose the very digits that decide the result.

#include "ir/arithmetic.h"

namespace numweft {

/// Whether the dtype has integers that a float32 cannot hold.
constexpr bool is_wide_integer(DType t) { return is_integer(t) && itemsize(t) >= 4; }

/// Whether one dtype is an integer, and the other a float that cannot represent all of its values.
bool loses_integers(DType a, DType b);

/// A representable value that replaces a scalar in a comparison with an array's elements. No value
/// of their dtype lies strictly between the scalar and its neighbour.
struct Neighbor {
  Scalar value;
  /// The sign of (scalar - `value`). It decides the comparison for an element that equals `value`.
  int side = 0;
};

/// The dtype in which elements are compared with a neighbour.
constexpr DType neighbor_dtype(DType t) { return t == bool_ ? uint8 : compute_dtype(t); }

/// Whether comparing `number` with such elements needs a Neighbor. If not, the usual promotion is
/// used.
bool takes_neighbor(DType elements, const Scalar& number);

/// The neighbour of `number` among values of the dtype `elements`. An integer is compared exactly,
/// and so is a float with integer elements. A float that is compared with floats is rounded to
/// their dtype, so that 0.1 equals a stored 0.1, unless that would make it 0 or infinite. NaN lies
/// above all integers.
Neighbor neighbor_of(const Scalar& number, DType elements);

/// Given an integer and a float, in either order, returns two floats of one dtype that compare
/// exactly as those do.
ir::Values comparable(ir::Value a, ir::Value b);

/// `|a - b|` for integers of one dtype, as an unsigned integer, which cannot overflow.
ir::Value integer_gap(ir::Value a, ir::Value b);

/// `a - b` for integers of one dtype, rounded once to `floats`.
ir::Value integer_difference(ir::Value a, ir::Value b, DType floats);

/// The rounding error `n - high`, as a float32. `high` is a finite float32 next to the integer `n`.
ir::Value low_part(ir::Value n, ir::Value high);

}  // namespace numweft
