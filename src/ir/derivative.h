#pragma once

// The chain rule over the nodes of a formula. What it gives are nodes too, so a derivative is one
// kernel, and can be differentiated again. A derivative of a narrow float is a float32, and an
// empty Value is zero.

#include "ir/formula.h"

namespace numweft::ir {

/// The tangents of the outputs.
Values push_forward(const Formula& formula, const Values& inputs, const Values& tangents);

/// The cotangents of the `wanted` inputs. Those of the outputs that have a bit in `per_row` stand
/// for a whole row, and not for each element of it.
Values pull_back(const Formula& formula, const Values& inputs, const Values& cotangents,
                 const std::vector<bool>& wanted, uint32_t per_row);

}  // namespace numweft::ir
