#pragma once

#include "core/primitives.h"

namespace numweft {

/// Running totals of a vector, which start afresh wherever `heads` is true.
Tensor segmented_scan(Fold fold, const Tensor& values, const Tensor& heads);

/// For a vector that is not empty, whether each element differs from the one before.
Tensor starts_of_runs(const Tensor& sorted);

}  // namespace numweft
