#pragma once

#include "backends/gpu/gpu_backend.h"
#include "primitives/map.h"

namespace numweft::gpu {

/// Runs a map of which some input lies across the rows of the output. False if it is not one.
bool try_transposing_map(GpuBackend& backend, const MapTask& task);

}  // namespace numweft::gpu
