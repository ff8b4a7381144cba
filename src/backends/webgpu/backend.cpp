#include "backends/webgpu/backend.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <optional>

#include "backends/gpu/gemm/gemm_choice.h"
#include "backends/webgpu/adapters.h"
#include "backends/webgpu/probes.h"
#include "backends/webgpu/shader.h"
#include "backends/webgpu/storage.h"
#include "base/errors.h"
#include "core/block_pool.h"

namespace numweft::webgpu {
namespace {

std::byte* invent_address(int64_t bytes) {
  static std::atomic<uintptr_t> next = 4096;
  return std::bit_cast<std::byte*>(next.fetch_add(round_up(bytes + 1, 256)));
}

class WebGpuBackend final : public gpu::GpuBackend {
 public:
  WebGpuBackend(int index, Adapter adapter)
      : GpuBackend(Device(DeviceKind::kWebGpu, index)), adapter_(std::move(adapter)) {
    adapter_.info.device = device();
  }

  DeviceInfo describe() override { return adapter_.info; }
  const gpu::Hardware& hardware() const override { return adapter_.hardware; }
  bool holds(DType dtype) const override {
    return adapter_.has_float64 || real_dtype(dtype) != float64;
  }

  std::shared_ptr<Storage> allocate(int64_t bytes) override {
    const Block block = acquire(bytes);
    meter_.add(block.bytes);
    // There is one queue, so a block may be reused while work on it is still waiting.
    return std::make_shared<BufferStorage>(block, bytes, [this](const Block& freed) {
      meter_.add(-freed.bytes);
      const std::lock_guard lock(pool_mutex_);
      pool_.keep(freed);
    });
  }

  /// Only planning asks for this, and it touches no memory.
  std::shared_ptr<Storage> borrow(void* /*data*/, std::shared_ptr<const void> /*owner*/) override {
    return std::make_shared<BufferStorage>(Block{.address = invent_address(0)}, 0, nullptr);
  }

  MemoryStats memory_stats() override {
    api();
    const std::lock_guard lock(pool_mutex_);
    return meter_.stats(pool_.cached_bytes());
  }

  void empty_cache() override {
    release_cached_blocks();
    synchronize();
    meter_.reset_peak();
  }

  void upload(const void* host, const Tensor& destination) override {
    const BufferStorage& storage = BufferStorage::of(*destination.internal().storage);
    const int64_t offset = destination.internal().layout.offset * itemsize(destination.dtype());
    const int64_t end = offset + destination.nbytes();
    if (offset % 4 == 0 && (end % 4 == 0 || end == storage.used_bytes)) {
      return queue().write(storage.block.buffer->handle, offset, host, destination.nbytes());
    }
    // Copies move whole words, and this range shares its end words with other elements, so it goes
    // through a temporary and a kernel.
    const Tensor whole =
        allocate_tensor("to_device", destination.shape(), destination.dtype(), *this);
    upload(host, whole);
    run_copy(whole, destination);
  }

  void download(const Tensor& source, void* host) override {
    queue().read(host, buffer_of(source),
                 source.internal().layout.offset * itemsize(source.dtype()), source.nbytes());
  }

  void synchronize() override { queue().synchronize(); }
  void synchronize_stream(int /*id*/) override { synchronize(); }
  std::unique_ptr<Timestamp> timestamp() override {
    std::unique_ptr<Timestamp> of_device = queue().timestamp();
    return of_device ? std::move(of_device) : Backend::timestamp();
  }
  std::unique_ptr<LaunchGraph> make_graph() override { return make_dispatch_list(queue()); }

  void offer_tensor_cores(gpu::GemmChooser& chooser) const override {
    for (const MatmulKernel kernel : {MatmulKernel::kWmma, MatmulKernel::kWgmma}) {
      chooser.refuse(kernel, [&] {
        return fmt::format("needs CUDA's tensor cores, but the arrays are on {}", device());
      });
    }
  }
  void launch_tensor_cores(const MatmulTask& /*task*/, const gpu::GemmConfig& /*config*/) override {
    ir::require(false, "WebGPU offers no kernel of its own");
  }

  /// Mesa's lavapipe 22 silently stops a shader after 65,535 rounds of its loops.
  bool finishes_long_loops() {
    constexpr int kRounds = 70000;
    ir::KernelBuilder builder;
    const ir::Value rounds = builder.scalar(int32);
    const ir::Memory result = builder.write_buffer(int32);
    builder.when(builder.thread() == 0, [&] {
      builder.loop(0, rounds, 1,
                   [&](ir::Value round) { result.store(ir::like(round, 0), round + 1); });
    });
    const Tensor count = allocate_tensor("webgpu", {}, int32, *this);
    gpu::Arguments arguments;
    arguments.integer(kRounds);
    arguments.buffer(count);
    compile(builder.finish("long_loop"))->launch(1, arguments);
    int32_t counted = 0;
    download(count, &counted);
    return counted == kRounds;
  }

  Queue& queue() {
    api();
    std::call_once(opened_, [&] { queue_.emplace(adapter_, [this] { release_cached_blocks(); }); });
    return *queue_;
  }

 private:
  std::unique_ptr<gpu::CompiledKernel> compile(const ir::Kernel& kernel) override {
    Dialect dialect{.is_software = adapter_.info.is_software,
                    .most_buffers = static_cast<int>(
                        std::min(adapter_.limits.maxStorageBuffersPerShaderStage, 64U)),
                    .push_constant_bytes = adapter_.push_constant_bytes};
    if (std::ranges::find(kernel.nodes, float16, &ir::Node::type) != kernel.nodes.end()) {
      std::call_once(probed_, [&] { unpacks_exactly_ = unpacks_float16_exactly(queue()); });
      dialect.unpacks_exactly = unpacks_exactly_;
    }
    return compile_shader(queue(), kernel, adapter_, dialect);
  }

  Block acquire(int64_t bytes) {
    const int64_t limit = adapter_.info.largest_array_bytes;
    if (bytes > limit) {
      fail<MemoryError>("{} are needed, but one array on {} holds at most {}", format_bytes(bytes),
                        device(), format_bytes(limit));
    }
    Block block{nullptr, std::min(size_class(bytes), limit)};
    Queue& device_queue = queue();
    {
      const std::lock_guard lock(pool_mutex_);
      // A kernel that overwrites a buffer must wait for those that have just used it. So, like a
      // processor that renames its registers, a small array gets one that has been left alone.
      constexpr int64_t kMostOverlapping = 16;
      const int64_t lately = std::min(adapter_.spare_bytes / block.bytes, kMostOverlapping);
      std::optional<Block> cached = pool_.take(block.bytes, [&](const Block& freed) {
        return !device_queue.is_used_lately(*freed.buffer, lately);
      });
      if (!cached) cached = pool_.take_larger_if_full(block.bytes, meter_);
      if (cached) return *cached;
      pool_.make_room(block.bytes, meter_, [this](const Block& unused) { release(unused); });
    }
    block.buffer = device_queue.create_buffer(block.bytes);
    block.address = invent_address(block.bytes);
    if (block.buffer == nullptr)
      fail<MemoryError>("{} is out of memory: {} are needed", device(), format_bytes(bytes));
    return block;
  }

  /// wgpu keeps the memory until the work that uses it has finished.
  void release(const Block& block) { queue().release(block.buffer); }

  void release_cached_blocks() {
    // In a forked child this throws, before a lock that the parent may have held.
    api();
    const std::lock_guard lock(pool_mutex_);
    pool_.drain([this](const Block& unused) { release(unused); });
  }

  Adapter adapter_;
  std::once_flag opened_;
  std::optional<Queue> queue_;
  std::once_flag probed_;
  bool unpacks_exactly_ = false;
  std::mutex pool_mutex_;
  BlockPool<Block> pool_;
  MemoryMeter meter_;
};

}  // namespace

Queue& queue_of(Backend& backend) { return static_cast<WebGpuBackend&>(backend).queue(); }
WGPUBuffer buffer_of(const Tensor& x) {
  return BufferStorage::of(*x.internal().storage).block.buffer->handle;
}

Discovery discover_devices() {
  Discovery found;
  try {
    for (const Adapter& adapter : list_adapters()) {
      std::string why = adapter.info.why_absent;
      auto backend = std::make_unique<WebGpuBackend>(found.backends.size(), adapter);
      if (why.empty() && adapter.info.is_software && !backend->finishes_long_loops()) {
        why = "it cuts long loops short; a newer Mesa does not";
      }
      if (why.empty()) {
        found.backends.push_back(backend.release());
      } else {
        found.why_absent += fmt::format(
            "{}{} is unusable: {}", found.why_absent.empty() ? "" : "; ", adapter.info.name, why);
      }
    }
  } catch (const Error& error) {
    found.why_absent = error.what();
  }
  if (found.backends.empty() && found.why_absent.empty()) {
    found.why_absent = "no adapter was found; it needs a Vulkan driver and libvulkan.so.1";
  }
  return found;
}

}  // namespace numweft::webgpu
