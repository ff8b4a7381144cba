#pragma once

// Automatic differentiation of formulas. A derivative is made of nodes too, so it runs as one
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

/// Forward mode: returns the tangents of the outputs.
Values push_forward(const Formula& formula, const Values& inputs, const Values& tangents);

/// Reverse mode: returns the cotangents of the `wanted` inputs. If output i has bit i set in
/// `per_row`, its cotangent is one value for a whole row, and not one for each element.
Values pull_back(const Formula& formula, const Values& inputs, const Values& cotangents,
                 const std::vector<bool>& wanted, uint32_t per_row);

}  // namespace numweft::ir
