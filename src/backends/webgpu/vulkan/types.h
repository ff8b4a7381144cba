#pragma once

// The few of Vulkan's types that we use, as they are on 64-bit systems. Each structure starts with
// the number that the specification gives its type.

#include <array>
#include <cstddef>
#include <cstdint>

namespace numweft::webgpu::vulkan {

/// A negative result is an error.
using Result = int32_t;
using Handle = void*;

inline constexpr Result kSuccess = 0;
inline constexpr Result kTimeout = 2;

struct ExtensionProperties {
  std::array<char, 256> name;
  uint32_t version;
};

struct MultiprocessorProperties {
  int32_t type = 1000154001;
  void* next = nullptr;
  uint32_t count = 0;
  uint32_t warps_in_each = 0;
};

struct AdapterProperties {
  int32_t type = 1000059001;
  void* next = nullptr;
  uint32_t api_version = 0;
  uint32_t driver_version = 0;
  uint32_t vendor = 0;
  uint32_t model = 0;
  std::array<uint64_t, 101> rest{};
};

struct DeviceCreateInfo {
  int32_t type;
  const void* next;
  uint32_t flags;
  uint32_t queue_count;
  const void* queues;
  uint32_t layer_count;
  const char* const* layers;
  uint32_t extension_count;
  const char* const* extensions;
  const void* features;
};

struct PipelineRobustnessFeatures {
  int32_t type = 1000068001;
  const void* next = nullptr;
  uint32_t is_enabled = 1;
};

struct ShaderModuleCreateInfo {
  int32_t type;
  const void* next;
  uint32_t flags;
  size_t bytes;
  const uint32_t* code;
};

struct ComputePipelineCreateInfo {
  int32_t type;
  const void* next;
  uint32_t flags;
  std::array<uint64_t, 6> stage;
  Handle layout;
  Handle base;
  int32_t base_index;
};

struct PipelineRobustnessCreateInfo {
  static constexpr int32_t kDisabled = 1;

  int32_t type = 1000068000;
  const void* next = nullptr;
  int32_t storage_buffers = kDisabled;
  int32_t uniform_buffers = kDisabled;
  int32_t vertex_inputs = 0;
  int32_t images = 0;
};

inline constexpr int32_t kUniformBuffer = 6;
inline constexpr int32_t kStorageBuffer = 7;
inline constexpr uint32_t kComputeShader = 0x20;
inline constexpr int32_t kComputeBindPoint = 1;

struct DescriptorSetLayoutBinding {
  uint32_t binding;
  int32_t descriptor_type;
  uint32_t count = 1;
  uint32_t stages = kComputeShader;
  const void* samplers = nullptr;
};

struct DescriptorSetLayoutCreateInfo {
  static constexpr uint32_t kPushDescriptors = 1;

  int32_t type = 32;
  const void* next = nullptr;
  uint32_t flags = kPushDescriptors;
  uint32_t binding_count;
  const DescriptorSetLayoutBinding* bindings;
};

struct PushConstantRange {
  uint32_t stages = kComputeShader;
  uint32_t offset = 0;
  uint32_t bytes;
};

struct PipelineLayoutCreateInfo {
  int32_t type = 30;
  const void* next = nullptr;
  uint32_t flags = 0;
  uint32_t set_count = 1;
  const Handle* sets;
  uint32_t range_count;
  const PushConstantRange* ranges;
};

struct DescriptorBufferInfo {
  Handle buffer;
  uint64_t offset = 0;
  /// The default is the whole buffer.
  uint64_t bytes = UINT64_MAX;
};

struct WriteDescriptorSet {
  int32_t type = 35;
  const void* next = nullptr;
  Handle set = nullptr;
  uint32_t binding;
  uint32_t first_element = 0;
  uint32_t count;
  int32_t descriptor_type;
  const void* images = nullptr;
  const DescriptorBufferInfo* buffers;
  const void* views = nullptr;
};

struct MemoryBarrier {
  int32_t type = 46;
  const void* next = nullptr;
  uint32_t earlier_accesses;
  uint32_t later_accesses;
};

struct TimelineSemaphoreSubmitInfo {
  static constexpr int32_t kType = 1000207003;

  int32_t type;
  const void* next;
  uint32_t wait_count;
  const uint64_t* wait_values;
  uint32_t signal_count;
  const uint64_t* signal_values;
};

struct SubmitInfo {
  int32_t type;
  const TimelineSemaphoreSubmitInfo* next;
  uint32_t wait_count;
  const Handle* waits;
  const uint32_t* wait_stages;
  uint32_t command_buffer_count;
  const Handle* command_buffers;
  uint32_t signal_count;
  const Handle* signals;
};

struct QueryPoolCreateInfo {
  static constexpr int32_t kTimestamps = 2;

  int32_t type = 11;
  const void* next = nullptr;
  uint32_t flags = 0;
  int32_t query_type = kTimestamps;
  uint32_t count;
  uint32_t statistics = 0;
};

/// The instance that wgpu has made, or null if it does not use Vulkan.
Handle instance();
/// The loader's own function, which passes a call to the driver of whichever device it is for.
void* find_in_loader(const char* name);
/// The driver's function, which saves that step.
void* find_in_driver(Handle device, const char* name);

template <class Returned = Result, class... Parameters>
Returned call_loader(const char* name, Parameters... arguments) {
  return reinterpret_cast<Returned (*)(Parameters...)>(find_in_loader(name))(arguments...);
}

}  // namespace numweft::webgpu::vulkan
