#include "backends/webgpu/runtime_checks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace numweft::webgpu {
namespace {

// An instruction of SPIR-V starts with a word that holds its length and its opcode. Those that we
// look at go on with their result's type, their result and their operands.
constexpr size_t kHeaderWords = 5;
constexpr size_t kIdBoundWord = 3;
constexpr uint32_t kOpExtInst = 12;
constexpr uint32_t kOpAccessChain = 65;
constexpr uint32_t kOpAll = 155;
constexpr uint32_t kOpIEqual = 170;
constexpr uint32_t kOpINotEqual = 171;
constexpr uint32_t kUnsignedMinimum = 38;

/// wgpu clamps an index by an unsigned minimum, which our kernels never use as an index themselves.
/// It leaves a loop when `all` words of its counter are zero, and our kernels never call `all`.
/// With these cut off from their users, the driver drops the rest of each check as dead code.
std::vector<uint32_t> stripped(std::span<const uint32_t> module) {
  std::vector<uint32_t> code(module.begin(), module.end());
  std::vector<uint32_t> unclamped(code[kIdBoundWord]);
  for (size_t at = kHeaderWords; at < code.size(); at += code[at] >> 16) {
    const std::span<uint32_t> words(&code[at], code[at] >> 16);
    const uint32_t opcode = words[0] & 0xFFFF;
    if (opcode == kOpExtInst && words[4] == kUnsignedMinimum) unclamped[words[2]] = words[5];
    if (opcode == kOpAccessChain) {
      for (uint32_t& index : words.subspan(4))
        index = unclamped[index] != 0 ? unclamped[index] : index;
    }
    // The comparison comes just before. It becomes one of the counter with itself.
    if (opcode == kOpAll && code[at - 5] == (5 << 16 | kOpIEqual)) {
      code[at - 5] = 5 << 16 | kOpINotEqual;
      code[at - 1] = code[at - 2];
    }
  }
  return code;
}

// Vulkan's types, as they are on 64-bit systems.
using Result = int32_t;
using Handle = void*;

struct ExtensionProperties {
  std::array<char, 256> name;
  uint32_t version;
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

constexpr std::string_view kRobustnessExtension = "VK_EXT_pipeline_robustness";

thread_local bool is_unchecked = false;
std::atomic<void* (*)(const char*)> find_in_loader;

template <class... Parameters>
Result call_loader(const char* name, Parameters... arguments) {
  return reinterpret_cast<Result (*)(Parameters...)>(find_in_loader.load()(name))(arguments...);
}

/// The devices on which a pipeline may turn off the driver's checks.
class RelaxableDevices {
 public:
  static RelaxableDevices& all() {
    // It is never destroyed, as other threads may compile while the process exits.
    static auto& devices = *new RelaxableDevices;
    return devices;
  }
  void add(Handle device) {
    const std::lock_guard lock(mutex_);
    devices_.insert(device);
  }
  bool contains(Handle device) {
    const std::lock_guard lock(mutex_);
    return devices_.contains(device);
  }

 private:
  std::mutex mutex_;
  std::set<Handle> devices_;
};

bool has_robustness_extension(Handle adapter) {
  const auto list = [&](uint32_t& count, ExtensionProperties* found) {
    return call_loader<Handle, const char*>("vkEnumerateDeviceExtensionProperties", adapter,
                                            nullptr, &count, found);
  };
  uint32_t count = 0;
  if (list(count, nullptr) != 0) return false;
  std::vector<ExtensionProperties> extensions(count);
  return list(count, extensions.data()) == 0 &&
         std::ranges::any_of(extensions, [](const ExtensionProperties& extension) {
           return extension.name.data() == kRobustnessExtension;
         });
}

Result create_device(Handle adapter, const DeviceCreateInfo* given, const void* allocator,
                     Handle* device) {
  if (!has_robustness_extension(adapter))
    return call_loader("vkCreateDevice", adapter, given, allocator, device);
  std::vector extensions(given->extensions, given->extensions + given->extension_count);
  extensions.push_back(kRobustnessExtension.data());
  const PipelineRobustnessFeatures feature{.next = given->next};
  DeviceCreateInfo info = *given;
  info.next = &feature;
  info.extension_count = extensions.size();
  info.extensions = extensions.data();
  const Result result = call_loader("vkCreateDevice", adapter, &info, allocator, device);
  if (result == 0) RelaxableDevices::all().add(*device);
  return result;
}

Result create_shader_module(Handle device, const ShaderModuleCreateInfo* given,
                            const void* allocator, Handle* module) {
  ShaderModuleCreateInfo info = *given;
  std::vector<uint32_t> code;
  if (is_unchecked) {
    code = stripped({info.code, info.bytes / 4});
    info.code = code.data();
  }
  return call_loader("vkCreateShaderModule", device, &info, allocator, module);
}

Result create_pipelines(Handle device, Handle cache, uint32_t count,
                        const ComputePipelineCreateInfo* given, const void* allocator,
                        Handle* pipelines) {
  std::vector infos(given, given + count);
  std::vector<PipelineRobustnessCreateInfo> robustness(count);
  if (is_unchecked && RelaxableDevices::all().contains(device)) {
    for (uint32_t i = 0; i < count; ++i)
      robustness[i].next = std::exchange(infos[i].next, &robustness[i]);
  }
  return call_loader("vkCreateComputePipelines", device, cache, count, infos.data(), allocator,
                     pipelines);
}

}  // namespace

void without_runtime_checks(FunctionRef<void()> create) {
  is_unchecked = true;
  try {
    create();
  } catch (...) {
    is_unchecked = false;
    throw;
  }
  is_unchecked = false;
}

void* wrapper_without_checks(const char* name, void* (*find)(const char*)) {
  find_in_loader = find;
  const std::string_view wanted = name;
  if (wanted == "vkCreateDevice") return reinterpret_cast<void*>(create_device);
  if (wanted == "vkCreateShaderModule") return reinterpret_cast<void*>(create_shader_module);
  return wanted == "vkCreateComputePipelines" ? reinterpret_cast<void*>(create_pipelines) : nullptr;
}

}  // namespace numweft::webgpu
