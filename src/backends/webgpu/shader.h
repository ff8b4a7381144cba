#pragma once

// Launching generated kernels, at once or as a graph.

#include <memory>

#include "backends/webgpu/printer.h"
#include "backends/webgpu/queue.h"

namespace numweft::webgpu {

std::unique_ptr<gpu::CompiledKernel> compile_shader(Queue& queue, const ir::Kernel& kernel,
                                                    const Adapter& adapter, const Dialect& dialect);

/// A graph is a list of dispatches. Replaying it spares the host the choice of each kernel and of
/// its arguments, and the waits for checks of indices.
std::unique_ptr<LaunchGraph> make_dispatch_list(Queue& queue);

}  // namespace numweft::webgpu
