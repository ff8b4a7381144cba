// wgpu finds all of Vulkan through vkGetInstanceProcAddr, and finds that with dlsym. Replacing its
// dlsym therefore lets us wrap any function, with no layer to install and no effect on other users
// of Vulkan in the process.

#include "backends/webgpu/vulkan_guard.h"

#include <atomic>
#include <string_view>

#include "backends/webgpu/runtime_checks.h"
#include "base/imports.h"
#include "base/shared_library.h"

namespace numweft::webgpu {
namespace {

// Vulkan's types, as they are on 64-bit systems. A negative result is an error.
using Result = int32_t;
using Handle = void*;
using Finder = void* (*)(Handle, const char*);
constexpr Result kSuccess = 0;

struct GuardedCall {
  bool is_running = false;
  Result failure = kSuccess;
  /// After a failed wait, wgpu must find that the work that it waited for is done.
  bool has_given_up_waiting = false;
};

thread_local GuardedCall current;

bool hides(Result result) {
  if (result >= 0 || !current.is_running) return false;
  current.failure = result;
  return true;
}

std::atomic<Finder> find_in_instance;
std::atomic<Finder> find_in_device;
std::atomic<Handle> vulkan_instance;

/// The loader's own function, which passes a call to the driver of whichever device it is for.
template <int kNumber, class... Parameters>
struct Original {
  static inline std::atomic<Result (*)(Parameters...)> function;

  static void* replace(const char* name, Result (*replacement)(Parameters...)) {
    function =
        reinterpret_cast<Result (*)(Parameters...)>(find_in_instance.load()(vulkan_instance, name));
    return reinterpret_cast<void*>(replacement);
  }
};

/// `kNumber` tells apart the functions that have the same parameters.
template <int kNumber, bool kWaits, class... Parameters>
void* guarded(const char* name) {
  using Real = Original<kNumber, Parameters...>;
  return Real::replace(
      name, +[](Parameters... arguments) {
        const Result result = Real::function.load()(arguments...);
        if (!hides(result)) return result;
        current.has_given_up_waiting |= kWaits;
        return kSuccess;
      });
}

template <int kNumber>
void* guarded_counter(const char* name) {
  using Real = Original<kNumber, Handle, Handle, uint64_t*>;
  return Real::replace(name, [](Handle device, Handle semaphore, uint64_t* count) {
    if (!current.has_given_up_waiting) {
      const Result result = Real::function.load()(device, semaphore, count);
      if (!hides(result)) return result;
    }
    *count = UINT64_MAX;
    return kSuccess;
  });
}

void* guarded_fence_status(const char* name) {
  using Real = Original<0, Handle, Handle>;
  return Real::replace(name, [](Handle device, Handle fence) {
    const Result result =
        current.has_given_up_waiting ? kSuccess : Real::function.load()(device, fence);
    return hides(result) ? kSuccess : result;
  });
}

void* find_in_loader(const char* name) { return find_in_instance.load()(vulkan_instance, name); }

// wgpu waits for a timeline semaphore, which is an extension before Vulkan 1.2, or else for fences.
void* guarded_find_in_device(Handle device, const char* text) {
  void* const function = find_in_device.load()(device, text);
  if (function == nullptr) return nullptr;
  const std::string_view name = text;
  if (name == "vkQueueSubmit")
    return guarded<0, false, Handle, uint32_t, const void*, Handle>(text);
  if (name == "vkWaitSemaphores") return guarded<0, true, Handle, const void*, uint64_t>(text);
  if (name == "vkWaitSemaphoresKHR") return guarded<1, true, Handle, const void*, uint64_t>(text);
  if (name == "vkGetSemaphoreCounterValue") return guarded_counter<0>(text);
  if (name == "vkGetSemaphoreCounterValueKHR") return guarded_counter<1>(text);
  if (name == "vkWaitForFences")
    return guarded<0, true, Handle, uint32_t, const void*, uint32_t, uint64_t>(text);
  if (name == "vkGetFenceStatus") return guarded_fence_status(text);
  void* const unchecked = wrapper_without_checks(text, find_in_loader);
  return unchecked != nullptr ? unchecked : function;
}

void* guarded_find_in_instance(Handle instance, const char* name) {
  void* const function = find_in_instance.load()(instance, name);
  if (function == nullptr || instance == nullptr) return function;
  vulkan_instance = instance;
  if (void* const unchecked = wrapper_without_checks(name, find_in_loader)) return unchecked;
  if (std::string_view(name) != "vkGetDeviceProcAddr") return function;
  find_in_device = reinterpret_cast<Finder>(function);
  return reinterpret_cast<void*>(guarded_find_in_device);
}

void* guarded_dlsym(void* library, const char* name) {
  void* const function = find_symbol(library, name);
  if (function == nullptr || std::string_view(name) != "vkGetInstanceProcAddr") return function;
  find_in_instance = reinterpret_cast<Finder>(function);
  return reinterpret_cast<void*>(guarded_find_in_instance);
}

}  // namespace

void install_vulkan_guard(const void* wgpu_function) {
  redirect_import(wgpu_function, "dlsym", reinterpret_cast<void*>(guarded_dlsym));
}

int32_t run_guarded(FunctionRef<void()> call) {
  current = {.is_running = true};
  call();
  const Result failure = current.failure;
  current = {};
  return failure;
}

}  // namespace numweft::webgpu
