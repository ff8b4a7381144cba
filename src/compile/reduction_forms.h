#pragma once

// Other ways to write a reduction, which fuse where it would not. Each lives as long as the
// reduction does.

#include "ir/formula.h"

namespace numweft::tracing {

/// The whole reduction as a formula over rows, of the inputs of `start` and then the parameter.
/// Null unless it is one sum, maximum or minimum of real floats.
const ir::Formula* row_form_of(const ir::Reduction& reduction);

/// The reduction of `count` elements as a plain formula: of the inputs of `start` for each element
/// in turn, and then the parameter.
const ir::Formula& unrolled(const ir::Reduction& reduction, int count);

/// `count` reductions at once. Each has one input, one accumulator and one result.
const ir::Reduction& side_by_side(const ir::Reduction& reduction, int count);

}  // namespace numweft::tracing
