#pragma once

// wgpu treats every shader as a stranger's. It clamps each index into workgroup memory, counts the
// rounds of each loop, and has the driver check each access to a buffer. Our generated kernels need
// none of that, since they run on CUDA without it. wgpu's Rust interface can leave the checks out
// but its C interface cannot, so we take them out on the way from wgpu to Vulkan. A user's own
// kernels keep them.

#include "base/function_ref.h"

namespace numweft::webgpu {

/// The pipelines that `create` makes on this thread have no runtime checks.
void without_runtime_checks(FunctionRef<void()> create);

/// What wgpu should call in place of the Vulkan function `name`, or null. `find` gives the loader's
/// own functions.
void* wrapper_without_checks(const char* name, void* (*find)(const char*));

}  // namespace numweft::webgpu
