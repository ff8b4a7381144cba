#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/webgpu/adapters.h"
#include "backends/webgpu/vulkan/recorder.h"
#include "base/function_ref.h"

namespace numweft::webgpu {

struct Pipeline {
  WGPUComputePipeline handle;
  WGPUBindGroupLayout layout;
  /// The size of its push constants.
  uint32_t pushed_bytes;
  /// Vulkan's pipeline and its layout, if we record its dispatches. They are null if wgpu does.
  vulkan::Handle native = nullptr;
  vulkan::Handle native_layout = nullptr;
};

struct Buffer {
  WGPUBuffer handle;
  vulkan::Handle native;
  vulkan::Hazards hazards{};
  /// The number of the latest dispatch that binds it.
  std::atomic<int64_t> last_dispatch = 0;
};

struct BufferUse {
  Buffer* buffer;
  bool is_written;
};

/// An open device and its queue. A submission is dear, so dispatches gather in a batch until there
/// is enough to keep the device busy, or someone waits. Threads may share it.
///
/// wgpu-native aborts the process if an invalid batch is submitted, so every object is checked as
/// it is made, and every batch before it goes. Once the device is lost, nothing more is submitted
/// or waited for, and every use raises DeviceError.
class Queue {
 public:
  /// `release_cache` lets go of unused buffers, when there is no room for a new one.
  Queue(const Adapter& adapter, std::function<void()> release_cache);

  /// Null if there is no room. Its bytes are not set, and it lasts until it is released.
  Buffer* create_buffer(uint64_t bytes);
  /// A pipeline for `dispatch_alone`, which wgpu checks as it runs.
  Pipeline create_pipeline(const std::string& source, std::string_view entry,
                           std::span<const WGPUBufferBindingType> bindings,
                           uint32_t pushed_bytes = 0);
  /// A pipeline for `dispatch`. It has push constants or a uniform buffer of arguments, and then so
  /// many storage buffers.
  Pipeline create_generated_pipeline(const std::string& source, size_t buffers,
                                     uint32_t pushed_bytes);
  // These may be called at any time, and take effect when the work so far has finished.
  void release(Buffer* buffer);
  void release(const Pipeline& pipeline);
  /// Whether one of the last `count` dispatches binds the buffer, and has yet to be submitted.
  bool is_used_lately(const Buffer& buffer, int64_t count) const;
  /// In a batch of its own, so that no other work is lost if it is invalid.
  void dispatch_alone(const Pipeline& pipeline, const std::array<unsigned, 3>& groups,
                      std::span<const WGPUBindGroupEntry> entries);
  /// `load` is its work, as a fraction of the most that one submission may hold.
  void dispatch(const Pipeline& pipeline, int64_t groups, double load,
                std::span<const uint32_t> arguments, std::span<const BufferUse> buffers);

  /// The offset is a multiple of 4. The rest of the last word is overwritten too.
  void write(WGPUBuffer to, int64_t offset, const void* from, int64_t bytes);
  void read(void* to, WGPUBuffer from, int64_t offset, int64_t bytes);
  void synchronize();
  /// Null if the device cannot read its own clock between two dispatches.
  std::unique_ptr<Timestamp> timestamp();

 private:
  class DeviceTimestamp;

  /// A buffer that the host maps, through which copies go.
  struct Staging {
    WGPUBuffer buffer = nullptr;
    uint64_t bytes = 0;
  };

  /// Objects that recorded dispatches may still use, which wgpu cannot know.
  struct Retired {
    std::vector<std::unique_ptr<Buffer>> buffers;
    std::vector<Pipeline> pipelines;

    bool is_empty() const { return buffers.empty() && pipelines.empty(); }
  };

  std::unique_lock<std::mutex> lock();
  bool has_retired();
  /// Raises what wgpu-native has reported to this thread, or the loss of the device.
  void check(const char* doing);
  /// For the calls in which wgpu-native would abort the process if the device were lost.
  void guard(FunctionRef<void()> call);
  std::unique_ptr<Buffer> try_buffer(uint64_t bytes, WGPUBufferUsage usage);
  // The functions from here on must be called with the lock held.
  std::unique_ptr<Buffer> try_buffer_without_cache(uint64_t bytes, WGPUBufferUsage usage);
  void reserve(Staging& staging, uint64_t bytes, WGPUBufferUsage usage);
  std::byte* map(const Staging& staging, uint64_t bytes, WGPUMapMode mode);
  WGPUCommandEncoder encoder();
  WGPUComputePassEncoder pass();
  /// Leaves the pass ready for a dispatch.
  void bind(const Pipeline& pipeline, std::span<const WGPUBindGroupEntry> entries);
  /// Copies the arguments to the uniform buffer with this batch, and gives their offset there.
  uint64_t add_uniforms(std::span<const uint32_t> arguments);
  void dispatch_through_wgpu(const Pipeline& pipeline, const std::array<uint32_t, 2>& groups,
                             std::span<const uint32_t> arguments,
                             std::span<const BufferUse> buffers);
  void dispatch_recorded(const Pipeline& pipeline, const std::array<uint32_t, 2>& groups,
                         std::span<const uint32_t> arguments, std::span<const BufferUse> buffers);
  void end_pass();
  bool has_open_batch() const;
  /// `encode_last` adds commands after all the dispatches.
  void submit(FunctionRef<void()> encode_last = [] {});
  void release_retired_when_done();
  /// Waits for `batch`, which is the oldest in flight, or for all batches if it is null.
  void wait(const WGPUSubmissionIndex* batch);

  std::function<void()> release_cache_;
  std::atomic<bool> is_lost_ = false;
  WGPUDevice device_ = nullptr;
  WGPUQueue queue_ = nullptr;
  vulkan::Device native_device_;
  bool spins_;
  std::unique_ptr<Buffer> uniforms_;
  std::unique_ptr<Buffer> marker_;
  /// Empty if the driver has no push descriptors.
  std::optional<vulkan::Recorder> recorder_;
  std::optional<vulkan::QueryPools> queries_;
  std::mutex mutex_;
  /// It has a mutex of its own, since the cache is also released with `mutex_` held.
  Retired retired_;
  std::mutex retired_mutex_;
  std::atomic<int64_t> dispatches_ = 0;
  std::atomic<int64_t> submitted_dispatches_ = 0;
  Staging uploads_;
  Staging downloads_;

  // The open batch.
  WGPUCommandEncoder encoder_ = nullptr;
  WGPUComputePassEncoder pass_ = nullptr;
  std::vector<uint32_t> arguments_;
  int64_t batch_weight_ = 0;
  double batch_load_ = 0;
  int64_t unsent_bytes_ = 0;
  std::deque<WGPUSubmissionIndex> in_flight_;
};

}  // namespace numweft::webgpu
