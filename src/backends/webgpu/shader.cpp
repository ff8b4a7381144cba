#include "backends/webgpu/shader.h"

#include <algorithm>
#include <bit>

#include "backends/webgpu/kernel_cost.h"
#include "backends/webgpu/storage.h"
#include "base/errors.h"
#include "core/dry_run.h"
#include "core/observers.h"

namespace numweft::webgpu {
namespace {

/// The arguments of a call of `Queue::dispatch`.
struct CapturedDispatch {
  Pipeline pipeline;
  int64_t groups;
  double load;
  std::vector<uint32_t> words;
  std::vector<BufferUse> buffers;
};

/// While it is set, this thread's dispatches go here instead of to the queue.
thread_local std::vector<CapturedDispatch>* captured = nullptr;

class Shader final : public gpu::CompiledKernel {
 public:
  Shader(Queue& queue, const ir::Kernel& kernel, const Adapter& adapter, const Dialect& dialect)
      : queue_(queue), adapter_(adapter), parameters_(kernel.parameters), cost_(kernel) {
    const auto is_buffer = [](const ir::Parameter& parameter) {
      return parameter.kind != ir::Parameter::Kind::kScalar;
    };
    const Module module = print_kernel(kernel, dialect);
    repeated_buffers_ = module.repeated_buffers;
    const size_t buffers = std::ranges::count_if(parameters_, is_buffer) + repeated_buffers_.size();
    pipeline_ = queue.create_generated_pipeline(module.source, buffers, module.pushed_bytes);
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
    constexpr int kMost = gpu::Arguments::kCapacity;
    auto words = InlineVector<uint32_t, 2 * kMost + 4>::filled(kFirstArgumentWord, 0);
    InlineVector<BufferUse, kMost> buffers;
    const ir::Parameter* parameter = parameters_.data();
    for (const auto& [bits, storage] : arguments.items()) {
      if (storage != nullptr) {
        buffers.push_back({BufferStorage::of(*storage).block.buffer,
                           parameter->kind == ir::Parameter::Kind::kWriteBuffer});
      }
      words.push_back(
          static_cast<uint32_t>(storage != nullptr ? bits / itemsize(parameter->type) : bits));
      if (words_of(*parameter++) == 2) words.push_back(bits >> 32);
    }
    for (const int repeated : repeated_buffers_) buffers.push_back(buffers[repeated]);
    while (words.size() % 4 != 0) words.push_back(0);
    ++launch_count;

    // Workgroups do not wait for one another, so a long launch can be split into several
    // dispatches, which keeps each under the driver's watchdog.
    const double share = cost_.of_group(arguments.rounds()) / adapter_.most_work;
    const int64_t piece = groups_at_once(groups, share);
    for (int64_t first = 0; first < groups; first += piece) {
      const int64_t count = std::min(piece, groups - first);
      words[kFirstGroupWord] = static_cast<uint32_t>(first);
      words[kEndGroupWord] = static_cast<uint32_t>(first + count);
      const double load = share * static_cast<double>(std::max(count, side_by_side()));
      if (captured != nullptr) {
        captured->push_back({pipeline_,
                             count,
                             load,
                             {words.begin(), words.end()},
                             {buffers.begin(), buffers.end()}});
      } else {
        queue_.dispatch(pipeline_, count, load, words.span(), buffers.span());
      }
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

class DispatchList final : public LaunchGraph {
 public:
  explicit DispatchList(Queue& queue) : queue_(queue) {}

  void capture(size_t step, FunctionRef<void()> work) override {
    steps_.resize(std::max(steps_.size(), step + 1));
    steps_[step].clear();
    const std::unique_ptr<void, decltype([](void*) { captured = nullptr; })> diversion(
        captured = &steps_[step]);
    work();
  }

  void launch(std::span<Storage* const> /*read*/, std::span<Storage* const> /*written*/) override {
    for (const std::vector<CapturedDispatch>& step : steps_) {
      for (const auto& [pipeline, groups, load, words, buffers] : step)
        queue_.dispatch(pipeline, groups, load, words, buffers);
    }
  }

 private:
  Queue& queue_;
  std::vector<std::vector<CapturedDispatch>> steps_;
};

}  // namespace

std::unique_ptr<gpu::CompiledKernel> compile_shader(Queue& queue, const ir::Kernel& kernel,
                                                    const Adapter& adapter,
                                                    const Dialect& dialect) {
  return std::make_unique<Shader>(queue, kernel, adapter, dialect);
}

std::unique_ptr<LaunchGraph> make_dispatch_list(Queue& queue) {
  return std::make_unique<DispatchList>(queue);
}

}  // namespace numweft::webgpu
