#pragma once

// A formula over rows may take care over rare rows, such as those whose squares overflow. A GPU has
// the arithmetic to spare. The CPU first tries the formula without that care.

#include "ir/formula.h"

namespace numweft::ir {

/// Marks a condition that is the same along a row, and true for most rows.
Value usually(Value condition);

/// What is left of `formula` when all its marked conditions are true, or null if it has none. Guard
/// nodes compute those conditions, and the results are valid only if each is true.
const Formula* usual_case(const Formula& formula);

bool is_guard(const Node& node);

}  // namespace numweft::ir
