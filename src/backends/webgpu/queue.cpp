#include "backends/webgpu/queue.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/runtime/thread_pool.h"
#include "backends/webgpu/vulkan/guard.h"
#include "base/errors.h"
#include "core/observers.h"
#include "core/shapes.h"

namespace numweft::webgpu {
namespace {

constexpr uint64_t kUniformBytes = 256 << 10;
/// The largest alignment that an adapter may ask of a uniform binding.
constexpr int64_t kUniformWords = 256 / 4;
constexpr int64_t kMostGroupsInADimension = 65535;
/// A dispatch weighs its number of workgroups plus 64. The first batch after a wait goes when it
/// has this weight, so that the device starts soon. Each batch in flight doubles the weight of the
/// next, since a submission costs the host as much as several dispatches, and the device pauses
/// after it.
constexpr int64_t kFirstBatch = 2048;
constexpr size_t kMostDoublings = 8;
/// Beside this much work a submission costs little, so the weight is not doubled.
constexpr double kLongBatchLoad = 1.0 / 8;
constexpr int kMostDispatchesInABatch = 128;
/// The host runs at most this many batches ahead, as each holds memory until it has finished.
constexpr size_t kMostInFlight = 64;
constexpr int64_t kMostStagedBytes = 32 << 20;
constexpr int64_t kSmallWriteBytes = 256 << 10;
constexpr int64_t kBytesPerWrite = 4096;
constexpr int64_t kMostUnsentBytes = 4 << 20;

/// wgpu-native reports an error from inside the call that caused it.
thread_local std::string last_error;

}  // namespace

Queue::Queue(const Adapter& adapter, std::function<void()> release_cache)
    : release_cache_(std::move(release_cache)), spins_(!adapter.info.is_software) {
  std::vector<WGPUFeatureName> features;
  const auto require = [&](WGPUNativeFeature feature) {
    features.push_back(static_cast<WGPUFeatureName>(feature));
  };
  require(WGPUNativeFeature_ShaderInt64);
  if (adapter.hardware.subgroup > 1) require(WGPUNativeFeature_Subgroup);
  if (adapter.has_float64) require(WGPUNativeFeature_ShaderF64);
  if (adapter.push_constant_bytes > 0) require(WGPUNativeFeature_PushConstants);
  WGPUNativeLimits native{.chain = {.sType = static_cast<WGPUSType>(WGPUSType_NativeLimits)},
                          .maxPushConstantSize = adapter.push_constant_bytes,
                          .maxNonSamplerBindings = WGPU_LIMIT_U32_UNDEFINED};
  WGPULimits limits = adapter.limits;
  limits.nextInChain = &native.chain;
  WGPUDeviceDescriptor descriptor{};
  descriptor.requiredFeatures = features.data();
  descriptor.requiredFeatureCount = features.size();
  descriptor.requiredLimits = &limits;
  descriptor.uncapturedErrorCallbackInfo.callback = [](const WGPUDevice*, WGPUErrorType,
                                                       WGPUStringView message, void*, void*) {
    if (last_error.empty()) last_error = from_view(message);
  };
  descriptor.deviceLostCallbackInfo.userdata1 = &is_lost_;
  descriptor.deviceLostCallbackInfo.callback = [](const WGPUDevice*, WGPUDeviceLostReason,
                                                  WGPUStringView, void* is_lost, void*) {
    *static_cast<std::atomic<bool>*>(is_lost) = true;
  };
  const auto receive = [](WGPURequestDeviceStatus, WGPUDevice device, WGPUStringView message,
                          void* result, void*) {
    *static_cast<WGPUDevice*>(result) = device;
    if (device == nullptr) last_error = "refused: " + from_view(message);
  };
  native_device_ = vulkan::watch_device([&] {
    api().AdapterRequestDevice(adapter.handle, &descriptor,
                               {.mode = WGPUCallbackMode_AllowSpontaneous,
                                .callback = receive,
                                .userdata1 = static_cast<void*>(&device_)});
  });
  check("opening the device");
  queue_ = api().DeviceGetQueue(device_);
  uniforms_ = try_buffer(kUniformBytes, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
  marker_ = try_buffer(4, WGPUBufferUsage_CopyDst);
  if (uniforms_ == nullptr || marker_ == nullptr)
    fail<MemoryError>("webgpu has no memory left to start with");
  if (native_device_.has_push_descriptors) recorder_.emplace(native_device_, marker_->native);
  if (recorder_ && api().AdapterHasFeature(adapter.handle, WGPUFeatureName_TimestampQuery) != 0)
    queries_.emplace(native_device_.handle);
}

std::unique_lock<std::mutex> Queue::lock() {
  // In a forked child this throws, before a lock that the parent may have held.
  api();
  std::unique_lock held(mutex_);
  check("starting work");
  return held;
}

void Queue::check(const char* doing) {
  if (last_error.empty() && !is_lost_) return;
  const std::string error = std::exchange(last_error, {});
  if (!is_lost_) fail<DeviceError>("WebGPU failed while {}: {}", doing, error);
  fail<DeviceError>(
      "the WebGPU device was lost, and its arrays with it{}. That happens when a driver resets a "
      "card or runs out of memory; start a new process to use the device again",
      error.empty() ? "" : fmt::format(" ({})", error));
}

void Queue::guard(FunctionRef<void()> call) {
  if (const int32_t result = vulkan::run_guarded(call, spins_); result != 0) {
    is_lost_ = true;
    last_error = fmt::format("Vulkan's error {}", result);
  }
}

std::unique_ptr<Buffer> Queue::try_buffer(uint64_t bytes, WGPUBufferUsage usage) {
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = bytes};
  auto buffer = std::make_unique<Buffer>();
  buffer->native = vulkan::watch_buffer(
      [&] { buffer->handle = api().DeviceCreateBuffer(device_, &descriptor); });
  if (std::exchange(last_error, {}).empty() && !is_lost_) return buffer;
  api().BufferRelease(buffer->handle);
  check("allocating memory");
  return nullptr;
}

std::unique_ptr<Buffer> Queue::try_buffer_without_cache(uint64_t bytes, WGPUBufferUsage usage) {
  release_cache_();
  submit();
  wait(nullptr);
  return try_buffer(bytes, usage);
}

Buffer* Queue::create_buffer(uint64_t bytes) {
  const WGPUBufferUsage usage = WGPUBufferUsage_Storage | WGPUBufferUsage_Uniform |
                                WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
  // Released memory comes back only after a submission, which nothing else may be about to make.
  if (has_retired()) {
    const auto held = lock();
    submit();
  }
  if (std::unique_ptr<Buffer> buffer = try_buffer(bytes, usage)) return buffer.release();
  const auto held = lock();
  return try_buffer_without_cache(bytes, usage).release();
}

Pipeline Queue::create_pipeline(const std::string& source, std::string_view entry,
                                std::span<const WGPUBufferBindingType> bindings,
                                uint32_t pushed_bytes) {
  const WGPUShaderSourceWGSL text{{nullptr, WGPUSType_ShaderSourceWGSL}, to_view(source)};
  const WGPUShaderModuleDescriptor module_descriptor{.nextInChain = &text.chain};
  WGPUShaderModule module = api().DeviceCreateShaderModule(device_, &module_descriptor);
  check("compiling a kernel");

  std::vector<WGPUBindGroupLayoutEntry> entries(bindings.size());
  for (uint32_t i = 0; i < entries.size(); ++i) {
    entries[i].binding = i;
    entries[i].visibility = WGPUShaderStage_Compute;
    entries[i].buffer.type = bindings[i];
  }
  const WGPUBindGroupLayoutDescriptor group{.entryCount = entries.size(),
                                            .entries = entries.data()};
  Pipeline pipeline{nullptr, api().DeviceCreateBindGroupLayout(device_, &group), pushed_bytes};
  const WGPUPushConstantRange range{WGPUShaderStage_Compute, 0, pushed_bytes};
  const WGPUPipelineLayoutExtras extras{
      {nullptr, static_cast<WGPUSType>(WGPUSType_PipelineLayoutExtras)}, 1, &range};
  const WGPUPipelineLayoutDescriptor layout{
      .nextInChain = pushed_bytes > 0 ? &extras.chain : nullptr,
      .bindGroupLayoutCount = 1,
      .bindGroupLayouts = &pipeline.layout};
  const WGPUComputePipelineDescriptor descriptor{
      .layout = api().DeviceCreatePipelineLayout(device_, &layout),
      .compute = {.module = module, .entryPoint = to_view(entry)}};
  pipeline.handle = api().DeviceCreateComputePipeline(device_, &descriptor);
  api().PipelineLayoutRelease(descriptor.layout);
  api().ShaderModuleRelease(module);
  check("making a pipeline");
  return pipeline;
}

Pipeline Queue::create_generated_pipeline(const std::string& source, size_t buffers,
                                          uint32_t pushed_bytes) {
  // Every buffer is bound as writable, since binding one both read-only and writable would make a
  // batch invalid.
  std::vector bindings(buffers, WGPUBufferBindingType_Storage);
  if (pushed_bytes == 0) bindings.insert(bindings.begin(), WGPUBufferBindingType_Uniform);
  vulkan::Handle layout = recorder_ && bindings.size() <= vulkan::Recorder::kMostBindings
                              ? recorder_->layout(bindings.size(), pushed_bytes)
                              : nullptr;
  Pipeline pipeline{};
  vulkan::Handle native = vulkan::watch_pipeline(native_device_, layout, [&] {
    pipeline = create_pipeline(source, "main", bindings, pushed_bytes);
  });
  if (layout != nullptr && native != nullptr) {
    pipeline.native = native;
    pipeline.native_layout = layout;
  }
  return pipeline;
}

void Queue::release(Buffer* buffer) {
  const std::lock_guard lock(retired_mutex_);
  retired_.buffers.emplace_back(buffer);
}

void Queue::release(const Pipeline& pipeline) {
  const std::lock_guard lock(retired_mutex_);
  retired_.pipelines.push_back(pipeline);
}

bool Queue::has_retired() {
  const std::lock_guard lock(retired_mutex_);
  return !retired_.is_empty();
}

void Queue::release_retired_when_done() {
  const auto release_all = [](WGPUQueueWorkDoneStatus, void* objects, void*) {
    const std::unique_ptr<Retired> retired(static_cast<Retired*>(objects));
    for (const auto& buffer : retired->buffers) api().BufferRelease(buffer->handle);
    for (const Pipeline& pipeline : retired->pipelines) {
      api().ComputePipelineRelease(pipeline.handle);
      api().BindGroupLayoutRelease(pipeline.layout);
    }
  };
  const std::lock_guard lock(retired_mutex_);
  if (retired_.is_empty()) return;
  api().QueueOnSubmittedWorkDone(queue_, {.mode = WGPUCallbackMode_AllowSpontaneous,
                                          .callback = release_all,
                                          .userdata1 = new Retired(std::exchange(retired_, {}))});
}

bool Queue::is_used_lately(const Buffer& buffer, int64_t count) const {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  return buffer.last_dispatch.load(kRelaxed) >
         std::max(dispatches_.load(kRelaxed) - count, submitted_dispatches_.load(kRelaxed));
}

WGPUCommandEncoder Queue::encoder() {
  if (encoder_ == nullptr) encoder_ = api().DeviceCreateCommandEncoder(device_, nullptr);
  return encoder_;
}

WGPUComputePassEncoder Queue::pass() {
  if (pass_ == nullptr) pass_ = api().CommandEncoderBeginComputePass(encoder(), nullptr);
  return pass_;
}

void Queue::bind(const Pipeline& pipeline, std::span<const WGPUBindGroupEntry> entries) {
  const WGPUBindGroupDescriptor descriptor{
      .layout = pipeline.layout, .entryCount = entries.size(), .entries = entries.data()};
  const std::unique_ptr<WGPUBindGroupImpl, void (*)(WGPUBindGroup)> group(
      api().DeviceCreateBindGroup(device_, &descriptor), api().BindGroupRelease);
  check("binding a kernel's arrays");
  api().ComputePassEncoderSetPipeline(pass(), pipeline.handle);
  api().ComputePassEncoderSetBindGroup(pass_, 0, group.get(), 0, nullptr);
}

uint64_t Queue::add_uniforms(std::span<const uint32_t> arguments) {
  if ((arguments_.size() + arguments.size()) * 4 > kUniformBytes) submit();
  const uint64_t offset = arguments_.size() * 4;
  arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());
  arguments_.resize(round_up(std::ssize(arguments_), kUniformWords));
  return offset;
}

void Queue::dispatch_through_wgpu(const Pipeline& pipeline, const std::array<uint32_t, 2>& groups,
                                  std::span<const uint32_t> arguments,
                                  std::span<const BufferUse> buffers) {
  // Recorded dispatches come last in their batch.
  if (recorder_ && !recorder_->is_empty()) submit();
  std::vector<WGPUBindGroupEntry> entries;
  if (pipeline.pushed_bytes == 0) {
    entries.push_back({.buffer = uniforms_->handle,
                       .offset = add_uniforms(arguments),
                       .size = arguments.size_bytes()});
  }
  for (const BufferUse& use : buffers) {
    entries.push_back({.binding = static_cast<uint32_t>(entries.size()),
                       .buffer = use.buffer->handle,
                       .size = WGPU_WHOLE_SIZE});
  }
  bind(pipeline, entries);
  if (pipeline.pushed_bytes > 0)
    api().ComputePassEncoderSetPushConstants(pass_, 0, pipeline.pushed_bytes, arguments.data());
  api().ComputePassEncoderDispatchWorkgroups(pass_, groups[0], groups[1], 1);
}

void Queue::dispatch_recorded(const Pipeline& pipeline, const std::array<uint32_t, 2>& groups,
                              std::span<const uint32_t> arguments,
                              std::span<const BufferUse> buffers) {
  std::array<vulkan::Binding, vulkan::Recorder::kMostBindings> bindings;
  std::ranges::transform(buffers, bindings.begin(), [](const BufferUse& use) {
    return vulkan::Binding{use.buffer->native, &use.buffer->hazards, use.is_written};
  });
  vulkan::Dispatch dispatch{.pipeline = pipeline.native,
                            .layout = pipeline.native_layout,
                            .groups = groups,
                            .bindings = std::span(bindings).first(buffers.size())};
  if (pipeline.pushed_bytes > 0) {
    dispatch.pushed = arguments;
  } else {
    dispatch.uniform = {uniforms_->native, add_uniforms(arguments), arguments.size_bytes()};
  }
  recorder_->add(dispatch);
  const int64_t number = dispatches_.load(std::memory_order_relaxed) + 1;
  for (const BufferUse& use : buffers)
    use.buffer->last_dispatch.store(number, std::memory_order_relaxed);
}

void Queue::dispatch_alone(const Pipeline& pipeline, const std::array<unsigned, 3>& groups,
                           std::span<const WGPUBindGroupEntry> entries) {
  const auto held = lock();
  if (has_open_batch()) submit();
  bind(pipeline, entries);
  api().ComputePassEncoderDispatchWorkgroups(pass_, groups[0], groups[1], groups[2]);
  submit();
}

void Queue::dispatch(const Pipeline& pipeline, int64_t groups, double load,
                     std::span<const uint32_t> arguments, std::span<const BufferUse> buffers) {
  const auto held = lock();
  if (batch_load_ > 0 && batch_load_ + load > 1) submit();
  const int64_t rows = ceil_div(groups, kMostGroupsInADimension);
  const std::array grid{static_cast<uint32_t>(ceil_div(groups, rows)), static_cast<uint32_t>(rows)};
  if (pipeline.native != nullptr) {
    dispatch_recorded(pipeline, grid, arguments, buffers);
  } else {
    dispatch_through_wgpu(pipeline, grid, arguments, buffers);
  }

  const int64_t in_batch = ++dispatches_ - submitted_dispatches_;
  batch_weight_ += groups + 64;
  batch_load_ += load;
  const bool is_long = batch_load_ >= kLongBatchLoad;
  const int64_t full_weight = kFirstBatch
                              << (is_long ? 0 : std::min(in_flight_.size(), kMostDoublings));
  // A profile would count the pause between two batches as part of an operation.
  if ((batch_weight_ >= full_weight && !is_profiled()) || in_batch >= kMostDispatchesInABatch)
    submit();
}

void Queue::end_pass() {
  if (pass_ == nullptr) return;
  api().ComputePassEncoderEnd(pass_);
  api().ComputePassEncoderRelease(std::exchange(pass_, nullptr));
}

bool Queue::has_open_batch() const {
  return encoder_ != nullptr || (recorder_ && !recorder_->is_empty());
}

void Queue::submit(FunctionRef<void()> encode_last) {
  end_pass();
  // A write runs before the next batch and after the last, so each batch can reuse the buffer.
  if (!arguments_.empty())
    api().QueueWriteBuffer(queue_, uniforms_->handle, 0, arguments_.data(), arguments_.size() * 4);
  arguments_.clear();
  batch_weight_ = 0;
  submitted_dispatches_ = dispatches_.load();
  batch_load_ = 0;
  unsent_bytes_ = 0;
  WGPUCommandBuffer commands = nullptr;
  const auto finish = [&] {
    encode_last();
    commands = api().CommandEncoderFinish(encoder(), nullptr);
  };
  const auto mark_and_finish = [&] {
    api().CommandEncoderClearBuffer(encoder(), marker_->handle, 0, 4);
    finish();
  };
  if (!recorder_ || recorder_->is_empty()) {
    finish();
  } else if (!recorder_->record_during(mark_and_finish) && last_error.empty()) {
    last_error = "wgpu-native did not encode the batch";
  }
  api().CommandEncoderRelease(std::exchange(encoder_, nullptr));
  if (last_error.empty() && !is_lost_)
    guard([&] { in_flight_.push_back(api().QueueSubmitForIndex(queue_, 1, &commands)); });
  api().CommandBufferRelease(commands);
  check("submitting work");
  release_retired_when_done();
  if (in_flight_.size() > kMostInFlight) wait(&in_flight_.front());
}

void Queue::wait(const WGPUSubmissionIndex* batch) {
  guard([&] { api().DevicePoll(device_, 1, batch); });
  batch == nullptr ? in_flight_.clear() : in_flight_.pop_front();
  check("waiting for the device");
}

void Queue::synchronize() {
  const auto held = lock();
  if (has_open_batch() || unsent_bytes_ > 0 || has_retired()) submit();
  wait(nullptr);
}

void Queue::reserve(Staging& staging, uint64_t bytes, WGPUBufferUsage usage) {
  if (bytes <= staging.bytes) return;
  if (staging.buffer != nullptr) api().BufferRelease(std::exchange(staging, {}).buffer);
  const uint64_t size = std::bit_ceil(bytes);
  std::unique_ptr<Buffer> larger = try_buffer(size, usage);
  if (larger == nullptr) larger = try_buffer_without_cache(size, usage);
  if (larger == nullptr)
    fail<MemoryError>("webgpu has no room to stage a copy of {}", format_bytes(size));
  staging = {larger->handle, size};
}

std::byte* Queue::map(const Staging& staging, uint64_t bytes, WGPUMapMode mode) {
  bool done = false;
  const auto receive = [](WGPUMapAsyncStatus status, WGPUStringView message, void* flag, void*) {
    *static_cast<bool*>(flag) = true;
    if (status != WGPUMapAsyncStatus_Success) last_error = "refused: " + from_view(message);
  };
  api().BufferMapAsync(
      staging.buffer, mode, 0, bytes,
      {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = receive, .userdata1 = &done});
  while (!done) wait(nullptr);
  check("mapping a buffer");
  return static_cast<std::byte*>(api().BufferGetMappedRange(staging.buffer, 0, bytes));
}

void Queue::write(WGPUBuffer to, int64_t offset, const void* from, int64_t bytes) {
  const auto held = lock();
  const auto* source = static_cast<const std::byte*>(from);
  if (bytes <= kSmallWriteBytes) {
    // This write would overtake the open batch, which may still use the memory.
    if (has_open_batch()) submit();
    std::vector<std::byte> padded(round_up(bytes, 4));
    std::memcpy(padded.data(), source, bytes);
    api().QueueWriteBuffer(queue_, to, offset, padded.data(), padded.size());
    check("copying to the device");
    // wgpu keeps a buffer for each write until a batch has followed it.
    unsent_bytes_ += bytes + kBytesPerWrite;
    if (unsent_bytes_ >= kMostUnsentBytes) submit();
    return;
  }
  for (int64_t done = 0; done < bytes; done += kMostStagedBytes) {
    const int64_t size = std::min(kMostStagedBytes, bytes - done);
    const int64_t words = round_up(size, 4);
    reserve(uploads_, words, WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc);
    cpu::parallel_copy(map(uploads_, words, WGPUMapMode_Write), source + done, size);
    api().BufferUnmap(uploads_.buffer);
    submit([&] {
      api().CommandEncoderCopyBufferToBuffer(encoder(), uploads_.buffer, 0, to, offset + done,
                                             words);
    });
  }
}

void Queue::read(void* to, WGPUBuffer from, int64_t offset, int64_t bytes) {
  const auto held = lock();
  for (int64_t done = 0; done < bytes;) {
    const int64_t skipped = (offset + done) % 4;
    const int64_t size = std::min(kMostStagedBytes - skipped, bytes - done);
    const int64_t words = round_up(skipped + size, 4);
    reserve(downloads_, words, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    submit([&] {
      api().CommandEncoderCopyBufferToBuffer(encoder(), from, offset + done - skipped,
                                             downloads_.buffer, 0, words);
    });
    cpu::parallel_copy(static_cast<std::byte*>(to) + done,
                       map(downloads_, words, WGPUMapMode_Read) + skipped, size);
    api().BufferUnmap(downloads_.buffer);
    done += size;
  }
}

}  // namespace numweft::webgpu
