#pragma once

// The chain rule over the nodes of a formula. What it gives are nodes too, so a derivative is one
// kernel, and can be differentiated again. A derivative of a narrow float is a float32, and an
// empty Value is zero.

#include "ir/formula.h"

namespace numweft::ir {

/// The derivative of a function of one argument: `term`, or its reciprocal. The chain rule then
/// divides by `term`, which rounds once where a product with the reciprocal would round twice.
struct Derivative {
  Value term;
  bool is_reciprocal = false;
};

/// The functions that elementary derivatives are written with. The kernel language's own take real
/// floats, and a caller with complex arguments supplies others.
struct ElementaryFunctions {
  using Unary = Value (*)(Value);
  Unary sqrt, exp, sin, cos, tan, tanh;
};

/// The derivative at `x` of a named function that also has a complex form.
Derivative elementary_derivative(Function function, Value x, const ElementaryFunctions& with);

/// The tangents of the outputs.
Values push_forward(const Formula& formula, const Values& inputs, const Values& tangents);

/// The cotangents of the `wanted` inputs. Those of the outputs that have a bit in `per_row` stand
/// for a whole row, and not for each element of it.
Values pull_back(const Formula& formula, const Values& inputs, const Values& cotangents,
                 const std::vector<bool>& wanted, uint32_t per_row);

}  // namespace numweft::ir
