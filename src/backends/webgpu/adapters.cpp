#include "backends/webgpu/adapters.h"

#include <algorithm>
#include <cstdlib>

#include "backends/webgpu/vulkan/objects.h"
#include "base/errors.h"
#include "base/process.h"
#include "primitives/access.h"

namespace numweft::webgpu {
namespace {

constexpr uint32_t kAmd = 0x1002;
constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kIntel = 0x8086;

/// WebGPU does not tell a subgroup's size before a kernel runs, so this is the least that each
/// maker has. The standard promises 4.
int least_subgroup(uint32_t vendor) {
  return vendor == kAmd || vendor == kNvidia ? 32 : vendor == kIntel ? 8 : 4;
}

/// Only NVIDIA's drivers report a card's size. Otherwise this is that of each maker's larger ones.
int processors_of_card(uint32_t vendor, uint32_t model) {
  if (const int count = vulkan::count_multiprocessors(vendor, model); count > 0) return count;
  return vendor == kAmd ? 64 : vendor == kIntel ? 32 : 128;
}

Adapter describe(WGPUAdapter handle) {
  const auto has = [&](WGPUNativeFeature feature) {
    return api().AdapterHasFeature(handle, static_cast<WGPUFeatureName>(feature)) != 0;
  };
  Adapter adapter{handle};
  WGPUAdapterInfo info{};
  api().AdapterGetInfo(handle, &info);
  WGPUNativeLimits native{.chain = {.sType = static_cast<WGPUSType>(WGPUSType_NativeLimits)}};
  adapter.limits.nextInChain = &native.chain;
  api().AdapterGetLimits(handle, &adapter.limits);
  adapter.limits.nextInChain = nullptr;
  adapter.push_constant_bytes =
      has(WGPUNativeFeature_PushConstants) ? native.maxPushConstantSize : 0;
  adapter.type = info.adapterType;
  // In a forked child this driver's exit handler crashes, and the parent's device then hangs.
  if (info.vendorID == kNvidia) keep_exit_handlers_from_children();
  // WebGPU does not report a GPU's size, so these are guesses for a discrete card, an integrated
  // one, and a software adapter.
  const bool is_discrete = info.adapterType == WGPUAdapterType_DiscreteGPU;
  const bool is_software = info.adapterType == WGPUAdapterType_CPU;
  adapter.hardware = {
      .processors = is_discrete   ? processors_of_card(info.vendorID, info.deviceID)
                    : is_software ? 4
                                  : 16,
      .capability = 0,
      .shared_bytes = static_cast<int>(adapter.limits.maxComputeWorkgroupStorageSize),
      .cycles_per_us = 1700,
      .bytes_per_us = is_discrete ? 1.5e6 : 8e4,
      .subgroup = has(WGPUNativeFeature_Subgroup) ? least_subgroup(info.vendorID) : 1,
      .is_software = is_software,
      .keeps_kernels = false};
  const char* const wants_float64 = std::getenv("NUMWEFT_WEBGPU_FLOAT64");
  adapter.has_float64 = has(WGPUNativeFeature_ShaderF64) &&
                        (wants_float64 == nullptr || std::string_view(wants_float64) != "0");
  adapter.most_work = is_discrete ? 0x1p38 : is_software ? 0x1p30 : 0x1p34;
  adapter.spare_bytes = is_discrete ? 32 << 20 : 2 << 20;
  adapter.info = {.name = from_view(info.device),
                  .architecture = from_view(info.description),
                  .memory_bytes = 0,
                  .is_software = is_software,
                  .largest_array_bytes =
                      static_cast<int64_t>(std::min(adapter.limits.maxStorageBufferBindingSize,
                                                    adapter.limits.maxBufferSize)) &
                      -16};
  api().AdapterInfoFreeMembers(info);

  const WGPULimits& limits = adapter.limits;
  if (!has(WGPUNativeFeature_ShaderInt64)) {
    adapter.info.why_absent = "it has no 64-bit integers";
  } else if (limits.maxComputeWorkgroupStorageSize < (32 << 10) ||
             limits.maxStorageBuffersPerShaderStage < kMaxMemoryOperands) {
    adapter.info.why_absent =
        "it has under 32 KiB of workgroup memory, or under 16 storage buffers";
  }
  return adapter;
}

}  // namespace

std::vector<Adapter> list_adapters() {
  // Leaving OpenGL out here keeps its drivers from being loaded at all.
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Primary;
  extras.flags = WGPUInstanceFlag_DiscardHalLabels;
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  WGPUInstance instance = api().CreateInstance(&descriptor);
  if (instance == nullptr) fail<DeviceError>("wgpu-native could not start");
  std::vector<WGPUAdapter> handles(api().InstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!handles.empty()) api().InstanceEnumerateAdapters(instance, nullptr, handles.data());
  std::vector<Adapter> adapters(handles.size());
  std::ranges::transform(handles, adapters.begin(), describe);
  std::ranges::stable_sort(adapters, {}, &Adapter::type);
  return adapters;
}

}  // namespace numweft::webgpu
