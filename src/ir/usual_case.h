#pragma once

// Fast paths for formulas over rows. A formula may have extra work for rare rows, such as those
// whose squares overflow. A GPU has the arithmetic to spare, but the CPU first tries a version
// without that work, and falls back if a guard fails.

#include "ir/formula.h"

namespace numweft::ir {

/// Annotates a condition that is the same along a row, and true for most rows.
Value usually(Value condition);

/// `formula` specialised for the case that all its `usually` conditions are true, or null if it has
/// none. Guard nodes still compute those conditions, and the results are valid only if each is
/// true.
const Formula* usual_case(const Formula& formula);

bool is_guard(const Node& node);

}  // namespace numweft::ir
