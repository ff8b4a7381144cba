#pragma once

#include "backends/gpu/gpu_backend.h"
#include "primitives/map.h"
#include "primitives/sort.h"

namespace numweft::gpu {

/// The longest row that one group sorts in shared memory.
inline constexpr int kLongestShortRow = 2048;

void sort_short_rows(GpuBackend& backend, const SortTask& task);
void radix_sort(GpuBackend& backend, const SortTask& task);
/// A descending `select` in one row of bools.
void select_true(GpuBackend& backend, const SortTask& task);
/// A scatter that has `limits`.
void count_in_bins(GpuBackend& backend, const IndexTask& task);

/// A new vector of zeros.
inline Tensor cleared(GpuBackend& backend, int64_t count, DType dtype) {
  Tensor x = allocate_tensor("workspace", {count}, dtype, backend);
  run_copy(backend, {count}, Access::of(ElementBits(), dtype, {count}), Access::of(x, {count}));
  return x;
}

/// int32 if every position in the array fits it with room to spare.
inline DType index_type_for(const Tensor& x) { return x.size() <= (1 << 30) ? int32 : int64; }

}  // namespace numweft::gpu
