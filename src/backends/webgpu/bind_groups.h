#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "backends/webgpu/api.h"
#include "base/function_ref.h"

namespace numweft::webgpu {

/// Keeps bind groups for reuse. Making and destroying one is a large part of what a dispatch costs
/// the host, and since memory is pooled, a loop meets the same buffers again and again.
///
/// A bind group keeps its buffers alive, and a released handle's address may be given out again. So
/// call `clear` before releasing a buffer or a layout. Threads may share it.
class BindGroupCache {
 public:
  /// Sets the pass's group 0 to these whole buffers. `make` is called if they are new.
  void set(WGPUComputePassEncoder pass, WGPUBindGroupLayout layout,
           std::span<const WGPUBuffer> buffers, FunctionRef<WGPUBindGroup()> make);
  void clear();

 private:
  void release_all();

  std::mutex mutex_;
  /// A key is the layout, and then the buffers.
  std::map<std::vector<const void*>, WGPUBindGroup> groups_;
  std::vector<const void*> key_;
};

}  // namespace numweft::webgpu
