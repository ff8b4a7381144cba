#pragma once

// Matrix products whose sums end in a reduction, on any back end.

#include "base/function_ref.h"
#include "core/backend.h"
#include "primitives/matmul.h"

namespace numweft {

/// The sum of the products of `factors` inputs, which are one or two.
const ir::Reduction& sum_of_products(int factors, DType input, DType output);

/// Computes c = epilogue(the sum of the product of `factors` over an axis of size `length`). Each
/// factor has strides for the result's dimensions, and then one for the summed axis.
void reduce_into_result(Backend& backend, const MatmulTask& task, const Accesses& factors,
                        int64_t length);

/// Each element of the result is a reduction of its own. That suits a product with a vector.
void run_dot_products(Backend& backend, const MatmulTask& task);

/// Split-K: each run of `depth` terms of k gets partial sums of its own, which are then added in a
/// fixed order. `task` must have no outer batch. In the task that `multiply` receives, the outer
/// batch numbers the splits, and k is still the whole length.
void run_split_k(Backend& backend, const MatmulTask& task, int64_t depth,
                 FunctionRef<void(const MatmulTask&)> multiply);

}  // namespace numweft
