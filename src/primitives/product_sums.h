#pragma once

// Matrix products whose sums end in a reduction, on any back end.

#include "base/function_ref.h"
#include "core/backend.h"
#include "primitives/matmul.h"

namespace numweft {

/// c = epilogue(the sum over `length` of the product of `factors`). Each factor has strides for the
/// result's dimensions, and then for that one.
void reduce_into_result(Backend& backend, const MatmulTask& task, const Accesses& factors,
                        int64_t length);

/// Split-K: each `depth` terms of k get partial sums of their own, which are then added in a fixed
/// order. The task has no outer batch. In the one that `multiply` gets, the outer batch numbers the
/// splits, and k is still the whole length.
void run_split_k(Backend& backend, const MatmulTask& task, int64_t depth,
                 FunctionRef<void(const MatmulTask&)> multiply);

}  // namespace numweft
