// wgpu finds all of Vulkan through vkGetInstanceProcAddr, and finds that with dlsym. Replacing its
// dlsym therefore lets us wrap any function, with no layer to install and no effect on other users
// of Vulkan in the process.

#include "backends/webgpu/vulkan/guard.h"

#include <atomic>
#include <chrono>
#include <string_view>

#include "backends/webgpu/vulkan/objects.h"
#include "backends/webgpu/vulkan/recorder.h"
#include "base/imports.h"
#include "base/shared_library.h"

namespace numweft::webgpu::vulkan {
namespace {

using Finder = void* (*)(Handle, const char*);

struct GuardedCall {
  bool is_running = false;
  bool spins = false;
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

/// The loader's function that a wrapper calls.
template <int kNumber, class... Parameters>
struct Original {
  static inline std::atomic<Result (*)(Parameters...)> function;

  static void* replace(const char* name, Result (*replacement)(Parameters...)) {
    function = reinterpret_cast<Result (*)(Parameters...)>(find_in_loader(name));
    return reinterpret_cast<void*>(replacement);
  }
};

// wgpu chains its submissions by binary semaphores, at each of which NVIDIA's cards pause. The
// barriers in the command buffers order the work just as well. So we keep only the timeline
// semaphore, which comes last, and which the host waits for.
void* guarded_submit(const char* name) {
  using Real = Original<0, Handle, uint32_t, const SubmitInfo*, Handle>;
  return Real::replace(name,
                       [](Handle queue, uint32_t count, const SubmitInfo* given, Handle fence) {
                         SubmitInfo info{};
                         TimelineSemaphoreSubmitInfo values{};
                         if (count == 1 && given->next != nullptr &&
                             given->next->type == TimelineSemaphoreSubmitInfo::kType) {
                           info = *given;
                           values = *given->next;
                           info.next = &values;
                           info.signals += info.signal_count - 1;
                           values.signal_values += values.signal_count - 1;
                           info.signal_count = values.signal_count = 1;
                           info.wait_count = values.wait_count = 0;
                           given = &info;
                         }
                         const Result result = Real::function.load()(queue, count, given, fence);
                         return hides(result) ? kSuccess : result;
                       });
}

/// `kNumber` tells apart the functions that have the same parameters. Those are followed by a
/// timeout.
template <int kNumber, class... Parameters>
void* guarded_wait(const char* name) {
  using Real = Original<kNumber, Parameters..., uint64_t>;
  return Real::replace(
      name, +[](Parameters... arguments, uint64_t timeout) {
        constexpr std::chrono::milliseconds kLongestSpin(2);
        const auto end = std::chrono::steady_clock::now() + kLongestSpin;
        Result result = kTimeout;
        while (current.spins && timeout > 0 && result == kTimeout &&
               std::chrono::steady_clock::now() < end)
          result = Real::function.load()(arguments..., 0);
        if (result == kTimeout) result = Real::function.load()(arguments..., timeout);
        if (!hides(result)) return result;
        current.has_given_up_waiting = true;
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

// wgpu waits for a timeline semaphore, which is an extension before Vulkan 1.2, or else for fences.
void* guarded_find_in_device(Handle device, const char* text) {
  void* const function = find_in_device.load()(device, text);
  if (function == nullptr) return nullptr;
  const std::string_view name = text;
  if (name == "vkQueueSubmit") return guarded_submit(text);
  if (name == "vkWaitSemaphores") return guarded_wait<0, Handle, const void*>(text);
  if (name == "vkWaitSemaphoresKHR") return guarded_wait<1, Handle, const void*>(text);
  if (name == "vkGetSemaphoreCounterValue") return guarded_counter<0>(text);
  if (name == "vkGetSemaphoreCounterValueKHR") return guarded_counter<1>(text);
  if (name == "vkWaitForFences")
    return guarded_wait<0, Handle, uint32_t, const void*, uint32_t>(text);
  if (name == "vkGetFenceStatus") return guarded_fence_status(text);
  if (void* const recording = Recorder::wrapper(name)) return recording;
  void* const watching = watching_wrapper(name);
  return watching != nullptr ? watching : function;
}

void* guarded_find_in_instance(Handle instance, const char* name) {
  void* const function = find_in_instance.load()(instance, name);
  if (function == nullptr || instance == nullptr) return function;
  vulkan_instance = instance;
  if (void* const watching = watching_wrapper(name)) return watching;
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

Handle instance() { return vulkan_instance; }

void* find_in_loader(const char* name) { return find_in_instance.load()(vulkan_instance, name); }

void* find_in_driver(Handle device, const char* name) {
  return find_in_device.load()(device, name);
}

void install_guard(const void* wgpu_function) {
  redirect_import(wgpu_function, "dlsym", reinterpret_cast<void*>(guarded_dlsym));
}

int32_t run_guarded(FunctionRef<void()> call, bool spins) {
  current = {.is_running = true, .spins = spins};
  call();
  const Result failure = current.failure;
  current = {};
  return failure;
}

}  // namespace numweft::webgpu::vulkan
