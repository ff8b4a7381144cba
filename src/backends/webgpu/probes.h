#pragma once

// Finds out what a driver does where WGSL leaves it a choice.

#include "backends/webgpu/queue.h"

namespace numweft::webgpu {

/// Whether `unpack2x16float` is right for every float16, including those that are subnormal or not
/// finite. It runs a kernel, and waits for it.
bool unpacks_float16_exactly(Queue& queue);

}  // namespace numweft::webgpu
