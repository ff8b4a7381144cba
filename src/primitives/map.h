#pragma once

// The primitive behind arithmetic, casts, copies and creation.

#include "core/backend.h"
#include "ir/formula.h"
#include "primitives/access.h"

namespace numweft {

/// Evaluates a formula at each point of a shape.
struct MapTask {
  const ir::Formula* formula;
  Dims shape;
  /// The formula's inputs, then its outputs.
  Accesses operands;
};

/// Merges the task's dimensions, and runs it unless it is empty.
void run_map(Backend& backend, MapTask& task);

/// `destination = source`, with a cast. Both are on `backend`, and they do not overlap.
void run_copy(Backend& backend, const Dims& shape, const Access& source, const Access& destination);

}  // namespace numweft
