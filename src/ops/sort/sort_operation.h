#pragma once

// The basic operations that order elements. They work along the last axis, on real dtypes.

#include "numweft/sorting.h"

namespace numweft {

Tensor sort_values(const Tensor& x, bool descending);
Tensor sort_indices(const Tensor& x, bool descending);
TopKResult sort_with_indices(const Tensor& x, bool descending);

/// The values or the indices of a rising sort, of which only the places from `first` to `stop` need
/// be right. Either side of them has its elements in some order.
Tensor partition_rows(const Tensor& x, int64_t first, int64_t stop, bool gives_indices);

/// The `count` elements that would sort first, in their original order.
TopKResult select_first(const Tensor& x, int64_t count, bool descending);

/// `searchsorted`, for a sorted vector that is not empty, and queries of its dtype.
Tensor search(const Tensor& sorted, const Tensor& queries, bool right);

/// A histogram: element i is the number of queries for which `search` on the right gives i.
Tensor count_positions(const Tensor& sorted, const Tensor& queries);

/// Casts integers from 0 to `most` to the narrowest of int16, int32 and int64 that holds them,
/// since narrow keys sort faster.
Tensor as_sort_keys(const Tensor& x, int64_t most);

}  // namespace numweft
