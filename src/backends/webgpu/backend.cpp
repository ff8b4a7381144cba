#include "backends/webgpu/backend.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <optional>

#include "backends/gpu/gemm/gemm_choice.h"
#include "backends/webgpu/adapters.h"
#include "backends/webgpu/kernel_cost.h"
#include "backends/webgpu/printer.h"
#include "backends/webgpu/probes.h"
#include "backends/webgpu/queue.h"
#include "backends/webgpu/runtime_checks.h"
#include "base/errors.h"
#include "core/block_pool.h"
#include "core/dry_run.h"
#include "core/observers.h"

namespace numweft::webgpu {
namespace {

struct Block {
  WGPUBuffer buffer;
  int64_t bytes;
};

/// Buffers have no addresses. The made-up ones serve the checks of overlap and of alignment.
std::byte* invent_address(int64_t bytes) {
  static std::atomic<uintptr_t> next = 4096;
  return std::bit_cast<std::byte*>(next.fetch_add(round_up(bytes + 1, 256)));
}

class BufferStorage final : public Storage {
 public:
  using Release = std::function<void(const Block&)>;

  BufferStorage(const Block& block, int64_t used_bytes, Release release)
      : Storage(invent_address(block.bytes)),
        block(block),
        used_bytes(used_bytes),
        release_(std::move(release)) {}
  BufferStorage(const BufferStorage&) = delete;
  BufferStorage& operator=(const BufferStorage&) = delete;
  ~BufferStorage() override {
    if (release_ && !is_forked_child()) release_(block);
  }

  static const BufferStorage& of(const Storage& storage) {
    return static_cast<const BufferStorage&>(storage);
  }

  Block block;
  int64_t used_bytes;

 private:
  Release release_;
};

class Shader final : public gpu::CompiledKernel {
 public:
  Shader(Queue& queue, const ir::Kernel& kernel, const Adapter& adapter, const Dialect& dialect)
      : queue_(queue), adapter_(adapter), parameters_(kernel.parameters), cost_(kernel) {
    const auto is_buffer = [](const ir::Parameter& parameter) {
      return parameter.kind != ir::Parameter::Kind::kScalar;
    };
    const Module module = print_kernel(kernel, dialect);
    repeated_buffers_ = module.repeated_buffers;
    // Every buffer is bound as writable, since binding one both read-only and writable would make
    // the batch invalid.
    std::vector bindings(std::ranges::count_if(parameters_, is_buffer) + repeated_buffers_.size(),
                         WGPUBufferBindingType_Storage);
    if (module.pushed_bytes == 0) bindings.insert(bindings.begin(), WGPUBufferBindingType_Uniform);
    without_runtime_checks([&] {
      pipeline_ = queue.create_pipeline(module.source, "main", bindings, module.pushed_bytes);
    });
  }
  Shader(const Shader&) = delete;
  Shader& operator=(const Shader&) = delete;
  ~Shader() override {
    if (!is_forked_child()) queue_.release(pipeline_);
  }

  void launch(int64_t groups, const gpu::Arguments& arguments) const override {
    ir::require(arguments.items().size() == parameters_.size(), "a launch gives every argument");
    if (DryRun::is_active()) return;
    if (groups > INT32_MAX) fail<ValueError>("a launch of {} workgroups is too large", groups);
    std::vector<uint32_t> words(kFirstArgumentWord);
    std::vector<WGPUBuffer> buffers;
    const ir::Parameter* parameter = parameters_.data();
    for (const auto& [bits, storage] : arguments.items()) {
      if (storage != nullptr) buffers.push_back(BufferStorage::of(*storage).block.buffer);
      words.push_back(
          static_cast<uint32_t>(storage != nullptr ? bits / itemsize(parameter->type) : bits));
      if (words_of(*parameter++) == 2) words.push_back(bits >> 32);
    }
    for (const int repeated : repeated_buffers_) buffers.push_back(buffers[repeated]);
    words.resize(round_up(std::ssize(words), 4));
    ++launch_count;

    // Workgroups do not wait for one another, so a long launch can be split into several
    // dispatches, which keeps each under the driver's watchdog.
    const double share = cost_.of_group(arguments.rounds()) / adapter_.most_work;
    const int64_t piece = groups_at_once(groups, share);
    for (int64_t first = 0; first < groups; first += piece) {
      const int64_t count = std::min(piece, groups - first);
      words[kFirstGroupWord] = static_cast<uint32_t>(first);
      words[kEndGroupWord] = static_cast<uint32_t>(first + count);
      queue_.dispatch(pipeline_, count,
                      share * static_cast<double>(std::max(count, side_by_side())), words, buffers);
    }
  }

 private:
  /// Roughly how many workgroups run concurrently, and so take no longer than one.
  int64_t side_by_side() const { return adapter_.hardware.processors / 2; }

  /// How many workgroups go in one dispatch. `share` is the fraction of a submission's budget that
  /// one takes.
  int64_t groups_at_once(int64_t groups, double share) const {
    if (static_cast<double>(groups) * share <= 1) return groups;
    // A power of two leaves few processors idle in the last wave of each piece.
    const auto fitting = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(1 / share)));
    return std::max(fitting, side_by_side());
  }

  Queue& queue_;
  const Adapter& adapter_;
  std::vector<ir::Parameter> parameters_;
  std::vector<int> repeated_buffers_;
  KernelCost cost_;
  Pipeline pipeline_{};
};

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
    return std::make_shared<BufferStorage>(Block{}, 0, nullptr);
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
      return queue().write(storage.block.buffer, offset, host, destination.nbytes());
    }
    // Copies move whole words, and this range shares its end words with other elements, so it goes
    // through a temporary and a kernel.
    const Tensor whole =
        allocate_tensor("to_device", destination.shape(), destination.dtype(), *this);
    upload(host, whole);
    run_copy(whole, destination);
  }

  void download(const Tensor& source, void* host) override {
    queue().read(host, BufferStorage::of(*source.internal().storage).block.buffer,
                 source.internal().layout.offset * itemsize(source.dtype()), source.nbytes());
  }

  void synchronize() override { queue().synchronize(); }
  void synchronize_stream(int /*id*/) override { synchronize(); }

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
    return std::make_unique<Shader>(queue(), kernel, adapter_, dialect);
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
      std::optional<Block> cached = pool_.take(block.bytes);
      if (!cached) cached = pool_.take_larger_if_full(block.bytes, meter_);
      if (cached) return *cached;
      pool_.make_room(block.bytes, meter_, [this](const Block& unused) { release(unused); });
    }
    block.buffer = device_queue.create_buffer(block.bytes);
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
  return BufferStorage::of(*x.internal().storage).block.buffer;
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
