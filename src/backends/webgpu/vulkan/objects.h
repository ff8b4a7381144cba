#pragma once

// wgpu makes every Vulkan object, and owns it. We watch it do so, to learn the handles that a
// `Recorder` needs, and we change how it makes the device and the pipelines of generated kernels.

#include <string_view>

#include "backends/webgpu/vulkan/types.h"
#include "base/function_ref.h"

namespace numweft::webgpu::vulkan {

struct Device {
  Handle handle = nullptr;
  /// Whether a pipeline may turn off the driver's check of each access to a buffer.
  bool has_pipeline_robustness = false;
  /// Whether a command can bind buffers by itself, with no descriptor set.
  bool has_push_descriptors = false;
};

// Each of these runs a call of wgpu-native that makes one such object on this thread, and gives the
// Vulkan object behind it. That is null if the call fails, or does not go to Vulkan.
Device watch_device(FunctionRef<void()> create);
Handle watch_buffer(FunctionRef<void()> create);
/// The pipeline has no runtime checks. Unless `layout` is null, it takes the place of wgpu's own,
/// and then wgpu must never run the pipeline.
Handle watch_pipeline(const Device& device, Handle layout, FunctionRef<void()> create);

/// How many multiprocessors a card of this vendor and model has, or 0 if its driver does not say.
int count_multiprocessors(uint32_t vendor, uint32_t model);

/// What wgpu should call in place of the Vulkan function `name`, or null.
void* watching_wrapper(std::string_view name);

}  // namespace numweft::webgpu::vulkan
