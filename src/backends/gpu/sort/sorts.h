#pragma once

#include "backends/gpu/gpu_backend.h"
#include "primitives/map.h"
#include "primitives/sort.h"

namespace numweft::gpu {

/// The longest row that one group sorts in shared memory.
inline constexpr int kLongestShortRow = 2048;

void sort_short_rows(GpuBackend& backend, const SortTask& task);
/// If the task is large, this sorts some of its rows at a time, and says so. That bounds the spare
/// memory of a radix sort.
bool sort_in_batches(GpuBackend& backend, const SortTask& task);
void radix_sort(GpuBackend& backend, const SortTask& task);
/// A `select` that has a `mask`.
void compact(GpuBackend& backend, const SortTask& task);
/// A scatter that has `limits`.
void count_in_bins(GpuBackend& backend, const IndexTask& task);

/// The population count of 32 bits, as an int32.
inline ir::Value count_ones(ir::Value word) {
  ir::Value x = ir::bitcast(word, uint32);
  x = x - (x >> 1 & 0x55555555);
  x = (x & 0x33333333) + (x >> 2 & 0x33333333);
  return ir::bitcast(((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24, int32);
}

/// A new vector of zeros.
inline Tensor cleared(GpuBackend& backend, int64_t count, DType dtype) {
  Tensor x = allocate_tensor("workspace", {count}, dtype, backend);
  run_copy(backend, {count}, Access::of(ElementBits(), dtype, {count}), Access::of(x, {count}));
  return x;
}

/// int32 if every position in the array fits it with room to spare.
inline DType index_type_for(const Tensor& x) { return x.size() <= (1 << 30) ? int32 : int64; }

}  // namespace numweft::gpu
