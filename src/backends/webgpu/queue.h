#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backends/webgpu/adapters.h"
#include "backends/webgpu/bind_groups.h"
#include "base/function_ref.h"

namespace numweft::webgpu {

struct Pipeline {
  WGPUComputePipeline handle;
  WGPUBindGroupLayout layout;
  /// The size of its push constants.
  uint32_t pushed_bytes;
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

  /// Null if there is no room.
  WGPUBuffer create_buffer(uint64_t bytes);
  Pipeline create_pipeline(const std::string& source, std::string_view entry,
                           std::span<const WGPUBufferBindingType> bindings,
                           uint32_t pushed_bytes = 0);
  // A batch that has yet to run holds references of its own, so these may be called at any time.
  void release(WGPUBuffer buffer);
  void release(const Pipeline& pipeline);
  /// In a batch of its own, so that no other work is lost if it is invalid.
  void dispatch_alone(const Pipeline& pipeline, const std::array<unsigned, 3>& groups,
                      std::span<const WGPUBindGroupEntry> entries);
  /// For a pipeline with push constants or a uniform buffer of arguments, and then storage buffers.
  /// `load` is its work, as a fraction of the most that one submission may hold.
  void dispatch(const Pipeline& pipeline, int64_t groups, double load,
                std::span<const uint32_t> arguments, std::span<const WGPUBuffer> buffers);

  /// The offset is a multiple of 4. The rest of the last word is overwritten too.
  void write(WGPUBuffer to, int64_t offset, const void* from, int64_t bytes);
  void read(void* to, WGPUBuffer from, int64_t offset, int64_t bytes);
  void synchronize();

 private:
  /// A buffer that the host maps, through which copies go.
  struct Staging {
    WGPUBuffer buffer = nullptr;
    uint64_t bytes = 0;
  };

  std::unique_lock<std::mutex> lock();
  /// Raises what wgpu-native has reported to this thread, or the loss of the device.
  void check(const char* doing);
  /// For the calls in which wgpu-native would abort the process if the device were lost.
  void guard(FunctionRef<void()> call);
  WGPUBuffer try_buffer(uint64_t bytes, WGPUBufferUsage usage);
  // The functions from here on must be called with the lock held.
  WGPUBuffer try_buffer_without_cache(uint64_t bytes, WGPUBufferUsage usage);
  void reserve(Staging& staging, uint64_t bytes, WGPUBufferUsage usage);
  std::byte* map(const Staging& staging, uint64_t bytes, WGPUMapMode mode);
  WGPUCommandEncoder encoder();
  WGPUBindGroup create_bind_group(const Pipeline& pipeline,
                                  std::span<const WGPUBindGroupEntry> entries);
  WGPUComputePassEncoder pass();
  /// Leaves the pass ready for a dispatch.
  void bind(const Pipeline& pipeline, std::span<const WGPUBindGroupEntry> entries);
  void bind(const Pipeline& pipeline, std::span<const uint32_t> arguments,
            std::span<const WGPUBuffer> buffers);
  void end_pass();
  void submit();
  /// Waits for `batch`, which is the oldest in flight, or for all batches if it is null.
  void wait(const WGPUSubmissionIndex* batch);

  std::function<void()> release_cache_;
  std::atomic<bool> is_lost_ = false;
  WGPUDevice device_ = nullptr;
  WGPUQueue queue_ = nullptr;
  WGPUBuffer uniforms_ = nullptr;
  std::mutex mutex_;
  BindGroupCache bind_groups_;
  Staging uploads_;
  Staging downloads_;

  // The open batch.
  WGPUCommandEncoder encoder_ = nullptr;
  WGPUComputePassEncoder pass_ = nullptr;
  std::vector<uint32_t> arguments_;
  int64_t batch_weight_ = 0;
  int batch_dispatches_ = 0;
  double batch_load_ = 0;
  int64_t unsent_bytes_ = 0;
  std::deque<WGPUSubmissionIndex> in_flight_;
};

}  // namespace numweft::webgpu
