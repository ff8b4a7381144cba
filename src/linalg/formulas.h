#pragma once

// Elementwise steps of the algorithms, each as one kernel. Composing them of public functions would
// cost a launch, and on first use a compilation, for every operator.

#include "base/function_ref.h"
#include "ir/arithmetic.h"
#include "linalg/matrices.h"

namespace numweft::linalg {

/// What a formula is given at one element of a stack.
struct Element {
  /// An element of each input, and then each number.
  ir::Values inputs;
  ir::Value row;
  ir::Value column;
};

/// Sets every element of `out` by a formula. `name` is a literal that stands for `formula`, which
/// may depend on nothing but the dtypes. The inputs broadcast, carry no transform tag, and may
/// overlap `out` only element for element. The numbers have its real dtype.
void fill(const char* name, const Tensor& out, const Tensors& inputs,
          FunctionRef<ir::Value(const Element&)> formula,
          std::initializer_list<double> numbers = {});

/// Like `unit_of`, for an array without transform tags, but NaN for a matrix that is not finite.
Tensor unit_or_nan(const Tensor& x);

/// These set `out` to a triangle of `x`, with zeros in the rest.
void copy_lower(const Tensor& out, const Tensor& x);
void copy_upper(const Tensor& out, const Tensor& x);

}  // namespace numweft::linalg
