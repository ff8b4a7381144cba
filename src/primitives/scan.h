#pragma once

// The primitive behind running totals.

#include "ir/node.h"
#include "primitives/access.h"

namespace numweft {

using ir::Fold;

/// Running totals along the last dimension, each with its own element included.
struct ScanTask {
  Fold fold;
  Dims shape;
  /// The input, which is cast to the output's dtype; the output; and, for a segmented scan, bool
  /// head flags that are true where the total starts afresh.
  Accesses operands;

  bool has_heads() const { return operands.size() == 3; }
  Dims lines() const { return shape.slice(0, shape.size() - 1); }
};

/// Merges the other dimensions, and runs the task unless it is empty.
void run_scan(Backend& backend, ScanTask& task);

}  // namespace numweft
