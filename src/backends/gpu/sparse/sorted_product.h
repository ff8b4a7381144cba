#pragma once

#include "backends/gpu/gpu_backend.h"
#include "primitives/sparse.h"

namespace numweft::gpu {

/// A product whose rows are too long for one thread each.
SparseRows multiply_by_sorting(GpuBackend& backend, const SparseMergeTask& task);

}  // namespace numweft::gpu
