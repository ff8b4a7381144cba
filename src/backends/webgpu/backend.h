#pragma once

#include "core/backend.h"

namespace numweft::webgpu {

/// The adapters that work, the fastest kind first, and why any other does not.
Discovery discover_devices();

}  // namespace numweft::webgpu
