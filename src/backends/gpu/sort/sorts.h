#pragma once

#include "backends/gpu/gpu_backend.h"
#include "primitives/sort.h"

namespace numweft::gpu {

/// The longest row that one group sorts in shared memory.
inline constexpr int kLongestShortRow = 2048;

void sort_short_rows(GpuBackend& backend, const SortTask& task);
void radix_sort(GpuBackend& backend, const SortTask& task);
/// A descending `select` in one row of bools.
void select_true(GpuBackend& backend, const SortTask& task);

/// int32 if every position in the array fits it with room to spare.
inline DType index_type_for(const Tensor& x) { return x.size() <= (1 << 30) ? int32 : int64; }

}  // namespace numweft::gpu
