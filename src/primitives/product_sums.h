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

/// Gives each `depth` terms of k sums of their own, and adds those in a fixed order. The task has
/// no outer batch. In the one that `multiply` gets, that batch numbers the pieces, and k is still
/// whole.
void sum_in_pieces(Backend& backend, const MatmulTask& task, int64_t depth,
                   FunctionRef<void(const MatmulTask&)> multiply);

}  // namespace numweft
