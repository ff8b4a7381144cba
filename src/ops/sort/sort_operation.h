#pragma once

// The basic operations that order elements. They work along the last axis, on real dtypes.

#include "numweft/sorting.h"

namespace numweft {

Tensor sort_values(const Tensor& x, bool descending);
Tensor sort_indices(const Tensor& x, bool descending);
TopKResult sort_with_indices(const Tensor& x, bool descending);

/// The `count` elements that would sort first, in their old order.
TopKResult select_first(const Tensor& x, int64_t count, bool descending);

/// For a sorted vector that is not empty, and queries of its dtype.
Tensor search(const Tensor& sorted, const Tensor& queries, bool right);

/// Integers from 0 to `most`, in the dtype that sorts them soonest.
Tensor as_sort_keys(const Tensor& x, int64_t most);

}  // namespace numweft
