#include "backends/webgpu/bind_groups.h"

namespace numweft::webgpu {

void BindGroupCache::set(WGPUComputePassEncoder pass, WGPUBindGroupLayout layout,
                         std::span<const WGPUBuffer> buffers, FunctionRef<WGPUBindGroup()> make) {
  constexpr size_t kMostGroups = 4096;
  const std::lock_guard lock(mutex_);
  key_.assign(1, layout);
  key_.insert(key_.end(), buffers.begin(), buffers.end());
  auto found = groups_.find(key_);
  if (found == groups_.end()) {
    if (groups_.size() == kMostGroups) release_all();
    found = groups_.emplace(key_, make()).first;
  }
  api().ComputePassEncoderSetBindGroup(pass, 0, found->second, 0, nullptr);
}

void BindGroupCache::clear() {
  const std::lock_guard lock(mutex_);
  release_all();
}

// A batch that has yet to run holds references of its own.
void BindGroupCache::release_all() {
  for (const auto& [key, group] : groups_) api().BindGroupRelease(group);
  groups_.clear();
}

}  // namespace numweft::webgpu
