#pragma once

// The part of wgpu-native that we call. It is opened at run time.

#include <wgpu.h>

#include <memory>
#include <string>
#include <string_view>

namespace numweft::webgpu {

// clang-format off
#define NUMWEFT_WGPU_FUNCTIONS(X)                                                                  \
  X(GetVersion) X(CreateInstance) X(InstanceEnumerateAdapters)                                     \
  X(AdapterGetInfo) X(AdapterInfoFreeMembers) X(AdapterGetLimits) X(AdapterHasFeature)             \
  X(AdapterRequestDevice) X(DeviceGetQueue) X(DevicePoll)                                          \
  X(DeviceCreateBuffer) X(BufferRelease) X(BufferMapAsync) X(BufferGetMappedRange) X(BufferUnmap)  \
  X(DeviceCreateShaderModule) X(ShaderModuleRelease)                                               \
  X(DeviceCreateBindGroupLayout) X(DeviceCreatePipelineLayout) X(PipelineLayoutRelease)            \
  X(DeviceCreateComputePipeline) X(DeviceCreateBindGroup) X(BindGroupRelease)                      \
  X(DeviceCreateCommandEncoder) X(CommandEncoderRelease) X(CommandEncoderBeginComputePass)         \
  X(CommandEncoderCopyBufferToBuffer) X(CommandEncoderFinish) X(CommandBufferRelease)              \
  X(ComputePassEncoderSetPipeline) X(ComputePassEncoderSetBindGroup) X(ComputePassEncoderEnd)      \
  X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderRelease)                             \
  X(ComputePipelineRelease) X(BindGroupLayoutRelease)                                              \
  X(ComputePassEncoderSetPushConstants) X(QueueWriteBuffer) X(QueueSubmitForIndex)                  \
  X(CommandEncoderClearBuffer) X(QueueOnSubmittedWorkDone) X(QueueGetTimestampPeriod)
// clang-format on

struct Api {
#define NUMWEFT_MEMBER(name) decltype(&wgpu##name) name;
  NUMWEFT_WGPU_FUNCTIONS(NUMWEFT_MEMBER)
#undef NUMWEFT_MEMBER
};

/// Opens the library on the first call. A DeviceError says why it cannot, as in a forked child.
const Api& api();

bool is_forked_child();

inline WGPUStringView to_view(std::string_view text) { return {text.data(), text.size()}; }

inline std::string from_view(WGPUStringView text) {
  if (text.data == nullptr) return "";
  return text.length == WGPU_STRLEN ? std::string(text.data) : std::string(text.data, text.length);
}

}  // namespace numweft::webgpu
