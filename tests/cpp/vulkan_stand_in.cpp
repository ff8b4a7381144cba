// Stands in for the Vulkan loader, and passes calls on to the one that REAL_VULKAN_LOADER names.
// A test sets the variables below through ctypes, to make the device fail or to watch its work.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <string_view>

#pragma GCC visibility push(default)
extern "C" {

/// The device is lost in the next call of the function whose name starts with this.
const char* lost_in = nullptr;
int64_t used_bytes = 0;
/// An allocation that would take `used_bytes` past this fails.
int64_t most_bytes = INT64_MAX;
bool skips_dispatches = false;
int64_t all_groups = 0;
int64_t most_groups_in_a_submission = 0;
int64_t submissions = 0;
int64_t barriers = 0;
int64_t descriptor_pushes = 0;
bool hides_push_descriptors = false;

void* vkGetInstanceProcAddr(void* instance, const char* name);
}
#pragma GCC visibility pop

namespace {

using Result = int32_t;
using Handle = void*;
constexpr Result kOutOfDeviceMemory = -2;
constexpr Result kDeviceLost = -4;

struct MemoryAllocateInfo {
  int32_t type;
  const void* next;
  int64_t bytes;
};

struct ExtensionProperties {
  std::array<char, 256> name;
  uint32_t version;
};

Handle the_device = nullptr;
bool is_lost = false;
int64_t unsent_groups = 0;
std::map<Handle, int64_t>& allocations = *new std::map<Handle, int64_t>;

template <class Returned = Result, class... Parameters>
Returned real(const char* name, Parameters... arguments) {
  static void* const kLoader = dlopen(std::getenv("REAL_VULKAN_LOADER"), RTLD_NOW);
  return reinterpret_cast<Returned (*)(Parameters...)>(dlsym(kLoader, name))(arguments...);
}

template <class... Parameters>
Result unless_lost(const char* name, Parameters... arguments) {
  if (!is_lost && lost_in != nullptr && std::string_view(name).starts_with(lost_in)) {
    // A lost device runs nothing more, so the real one must have finished.
    real("vkDeviceWaitIdle", the_device);
    is_lost = true;
  }
  return is_lost ? kDeviceLost : real(name, arguments...);
}

Result submit(Handle queue, uint32_t count, const void* batches, Handle fence) {
  most_groups_in_a_submission = std::max(most_groups_in_a_submission, unsent_groups);
  submissions += unsent_groups > 0 ? 1 : 0;
  unsent_groups = 0;
  return unless_lost("vkQueueSubmit", queue, count, batches, fence);
}

Result wait(Handle device, const void* semaphores, uint64_t timeout) {
  return unless_lost("vkWaitSemaphores", device, semaphores, timeout);
}

Result read_counter(Handle device, Handle semaphore, uint64_t* count) {
  return unless_lost("vkGetSemaphoreCounterValue", device, semaphore, count);
}

Result create_buffer(Handle device, const void* info, const void* allocator, Handle* buffer) {
  return unless_lost("vkCreateBuffer", device, info, allocator, buffer);
}

Result allocate(Handle device, const MemoryAllocateInfo* info, const void* allocator,
                Handle* memory) {
  if (used_bytes + info->bytes > most_bytes) return kOutOfDeviceMemory;
  const Result result = real("vkAllocateMemory", device, info, allocator, memory);
  if (result == 0) used_bytes += allocations[*memory] = info->bytes;
  return result;
}

void release(Handle device, Handle memory, const void* allocator) {
  used_bytes -= allocations[memory];
  allocations.erase(memory);
  real<void>("vkFreeMemory", device, memory, allocator);
}

void dispatch(Handle commands, uint32_t x, uint32_t y, uint32_t z) {
  all_groups += int64_t{x} * y * z;
  unsent_groups += int64_t{x} * y * z;
  if (!skips_dispatches) real<void>("vkCmdDispatch", commands, x, y, z);
}

void barrier(Handle commands, uint32_t earlier, uint32_t later, uint32_t flags, uint32_t count,
             const void* memory, uint32_t buffer_count, const void* buffers, uint32_t image_count,
             const void* images) {
  ++barriers;
  real<void>("vkCmdPipelineBarrier", commands, earlier, later, flags, count, memory, buffer_count,
             buffers, image_count, images);
}

void push_descriptors(Handle commands, int32_t point, Handle layout, uint32_t set, uint32_t count,
                      const void* writes) {
  ++descriptor_pushes;
  // The loader does not export the functions of extensions.
  real<decltype(&push_descriptors)>("vkGetDeviceProcAddr", the_device, "vkCmdPushDescriptorSetKHR")(
      commands, point, layout, set, count, writes);
}

Result list_extensions(Handle adapter, const char* layer, uint32_t* count,
                       ExtensionProperties* found) {
  const Result result = real("vkEnumerateDeviceExtensionProperties", adapter, layer, count, found);
  for (uint32_t i = 0; hides_push_descriptors && found != nullptr && i < *count; ++i) {
    if (std::string_view(found[i].name.data()) == "VK_KHR_push_descriptor") found[i].name[0] = '_';
  }
  return result;
}

void* find_in_device(Handle device, const char* name);

void* replaced(std::string_view name, void* function) {
  if (function == nullptr) return nullptr;
  if (name == "vkGetDeviceProcAddr") return reinterpret_cast<void*>(find_in_device);
  if (name == "vkQueueSubmit") return reinterpret_cast<void*>(submit);
  if (name == "vkWaitSemaphores") return reinterpret_cast<void*>(wait);
  if (name == "vkGetSemaphoreCounterValue") return reinterpret_cast<void*>(read_counter);
  if (name == "vkCreateBuffer") return reinterpret_cast<void*>(create_buffer);
  if (name == "vkAllocateMemory") return reinterpret_cast<void*>(allocate);
  if (name == "vkFreeMemory") return reinterpret_cast<void*>(release);
  if (name == "vkCmdPipelineBarrier") return reinterpret_cast<void*>(barrier);
  if (name == "vkCmdPushDescriptorSetKHR") return reinterpret_cast<void*>(push_descriptors);
  if (name == "vkEnumerateDeviceExtensionProperties")
    return reinterpret_cast<void*>(list_extensions);
  return name == "vkCmdDispatch" ? reinterpret_cast<void*>(dispatch) : function;
}

void* find_in_device(Handle device, const char* name) {
  the_device = device;
  return replaced(name, real<void*>("vkGetDeviceProcAddr", device, name));
}

}  // namespace

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  return replaced(name, real<void*>("vkGetInstanceProcAddr", instance, name));
}
