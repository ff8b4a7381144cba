#pragma once

#include "backends/webgpu/queue.h"
#include "core/backend.h"

namespace numweft::webgpu {

/// The adapters that work, the fastest kind first, and why any other does not.
Discovery discover_devices();

// The queue of a WebGPU back end, and the buffer of an array on one.
Queue& queue_of(Backend& backend);
WGPUBuffer buffer_of(const Tensor& x);

}  // namespace numweft::webgpu
