#pragma once

#include "backends/gpu/gpu_backend.h"
#include "primitives/map.h"

namespace numweft::gpu {

/// Runs the task if it is large and several of its inputs are broadcast along one dimension, as the
/// parameters of a norm are, and says whether it did.
bool try_sharing_map(GpuBackend& backend, const MapTask& task);

}  // namespace numweft::gpu
