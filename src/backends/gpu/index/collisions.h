#pragma once

// Scatters in which many values may meet in one place. Threads write in no order, yet each run must
// give the same bits.

#include "backends/gpu/gpu_backend.h"
#include "primitives/index.h"

namespace numweft::gpu {

/// Makes the last write win: all others get the offset `kSkip`. The task's new offsets, which are
/// returned, include the strides of the dimensions along which they vary.
Tensor drop_overwritten(GpuBackend& backend, IndexTask& task);

/// Runs the task, and says so, if it writes single elements to a good part of a vector.
bool gather_last_writes(GpuBackend& backend, const IndexTask& task);

/// Runs a sum, and says so, if it adds floats to an array that fits in shared memory.
bool add_in_shared_memory(GpuBackend& backend, const IndexTask& task);

/// Runs a sum, and says so, if it adds few enough rows to a matrix, or elements to a vector.
bool add_few_rows(GpuBackend& backend, const IndexTask& task);

/// Runs a sum, and says so, if it adds rows to a matrix, and `sorts_rows` holds.
bool add_rows(GpuBackend& backend, const IndexTask& task);

void scatter_add(GpuBackend& backend, const IndexTask& task);

}  // namespace numweft::gpu
