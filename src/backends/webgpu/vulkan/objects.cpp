#include "backends/webgpu/vulkan/objects.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/webgpu/vulkan/runtime_checks.h"

namespace numweft::webgpu::vulkan {
namespace {

/// What passes between a watched call of wgpu-native and the wrappers that it reaches.
struct Watch {
  Device device{};
  bool makes_generated_kernel = false;
  Handle layout = nullptr;
  Handle made = nullptr;
};

thread_local Watch current;

Watch watch(const Watch& start, FunctionRef<void()> create) {
  current = start;
  try {
    create();
  } catch (...) {
    current = {};
    throw;
  }
  return std::exchange(current, {});
}

std::vector<ExtensionProperties> extensions_of(Handle adapter) {
  const auto list = [&](uint32_t& count, ExtensionProperties* found) {
    return call_loader("vkEnumerateDeviceExtensionProperties", adapter,
                       static_cast<const char*>(nullptr), &count, found) == kSuccess;
  };
  uint32_t count = 0;
  if (!list(count, nullptr)) return {};
  std::vector<ExtensionProperties> extensions(count);
  if (!list(count, extensions.data())) return {};
  return extensions;
}

bool has_extension(const std::vector<ExtensionProperties>& present, std::string_view name) {
  return std::ranges::any_of(
      present, [&](const ExtensionProperties& extension) { return extension.name.data() == name; });
}

Result create_device(Handle adapter, const DeviceCreateInfo* given, const void* allocator,
                     Handle* device) {
  const std::vector<ExtensionProperties> present = extensions_of(adapter);
  std::vector enabled(given->extensions, given->extensions + given->extension_count);
  const auto enable = [&](const char* name) {
    const bool is_present = has_extension(present, name);
    if (is_present) enabled.push_back(name);
    return is_present;
  };
  Device made{.has_pipeline_robustness = enable("VK_EXT_pipeline_robustness"),
              .has_push_descriptors = enable("VK_KHR_push_descriptor")};
  const PipelineRobustnessFeatures robustness{.next = given->next};
  DeviceCreateInfo info = *given;
  if (made.has_pipeline_robustness) info.next = &robustness;
  info.extension_count = enabled.size();
  info.extensions = enabled.data();
  const Result result = call_loader("vkCreateDevice", adapter, &info, allocator, device);
  if (result != kSuccess) return result;
  made.handle = *device;
  current.device = made;
  return result;
}

Result create_buffer(Handle device, const void* info, const void* allocator, Handle* buffer) {
  const Result result = call_loader("vkCreateBuffer", device, info, allocator, buffer);
  if (result == kSuccess) current.made = *buffer;
  return result;
}

Result create_shader_module(Handle device, const ShaderModuleCreateInfo* given,
                            const void* allocator, Handle* module) {
  ShaderModuleCreateInfo info = *given;
  std::vector<uint32_t> code;
  if (current.makes_generated_kernel) {
    code = without_runtime_checks({info.code, info.bytes / 4});
    info.code = code.data();
    info.bytes = code.size() * 4;
  }
  return call_loader("vkCreateShaderModule", device, &info, allocator, module);
}

Result create_pipelines(Handle device, Handle cache, uint32_t count,
                        const ComputePipelineCreateInfo* given, const void* allocator,
                        Handle* pipelines) {
  const auto create = [&](const ComputePipelineCreateInfo* infos) {
    return call_loader("vkCreateComputePipelines", device, cache, count, infos, allocator,
                       pipelines);
  };
  if (!current.makes_generated_kernel || count != 1) return create(given);
  ComputePipelineCreateInfo info = *given;
  const PipelineRobustnessCreateInfo unchecked{.next = given->next};
  if (current.device.has_pipeline_robustness) info.next = &unchecked;
  if (current.layout != nullptr) info.layout = current.layout;
  const Result result = create(&info);
  if (result == kSuccess) current.made = *pipelines;
  return result;
}

}  // namespace

Device watch_device(FunctionRef<void()> create) { return watch({}, create).device; }

Handle watch_buffer(FunctionRef<void()> create) { return watch({}, create).made; }

Handle watch_pipeline(const Device& device, Handle layout, FunctionRef<void()> create) {
  return watch({.device = device, .makes_generated_kernel = true, .layout = layout}, create).made;
}

int count_multiprocessors(uint32_t vendor, uint32_t model) {
  std::array<Handle, 32> adapters{};
  uint32_t count = adapters.size();
  if (instance() == nullptr || find_in_loader("vkGetPhysicalDeviceProperties2") == nullptr ||
      call_loader("vkEnumeratePhysicalDevices", instance(), &count, adapters.data()) < 0)
    return 0;
  for (Handle adapter : std::span(adapters).first(count)) {
    if (!has_extension(extensions_of(adapter), "VK_NV_shader_sm_builtins")) continue;
    MultiprocessorProperties multiprocessors;
    AdapterProperties properties{.next = &multiprocessors};
    call_loader<void>("vkGetPhysicalDeviceProperties2", adapter, &properties);
    if (properties.vendor == vendor && properties.model == model)
      return static_cast<int>(multiprocessors.count);
  }
  return 0;
}

void* watching_wrapper(std::string_view name) {
  if (name == "vkCreateDevice") return reinterpret_cast<void*>(create_device);
  if (name == "vkCreateBuffer") return reinterpret_cast<void*>(create_buffer);
  if (name == "vkCreateShaderModule") return reinterpret_cast<void*>(create_shader_module);
  return name == "vkCreateComputePipelines" ? reinterpret_cast<void*>(create_pipelines) : nullptr;
}

}  // namespace numweft::webgpu::vulkan
