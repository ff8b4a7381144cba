#include <algorithm>
#include <cstring>
#include <mutex>

#include "backends/cuda/backend.h"
#include "backends/cuda/batchable_kernel.h"
#include "backends/cuda/gemm/operands.h"
#include "backends/cuda/kernels/weight_problem.cuh"
#include "backends/cuda/weights/weight_kernel.h"
#include "primitives/map.h"

namespace numweft::cuda {

static_assert(std::size(WeightProblem{}.epilogue_operands) == kMaxEpilogueOperands);
static_assert(std::size(WeightProblem{}.epilogue_scalars) == kMaxEpilogueScalars);

namespace {

/// Three rows of bfloat16 for each row of x. Their sum is exact.
Tensor parts_of_rows(Backend& backend, const WeightProductTask& task) {
  // It is never destroyed, as the devices that hold its kernels may be gone by then.
  static const ir::Formula& kSplit =
      *new ir::Formula(ir::make_plain_formula("split_rows", {float32}, [](const ir::Values& x) {
        const auto upper_half = [](ir::Value y) {
          return ir::bitcast(ir::bitcast(y, uint32) & 0xFFFF0000U, float32);
        };
        const ir::Value first = upper_half(x[0]);
        const ir::Value rest = ir::select(ir::isinf(x[0]), 0, x[0] - first);
        const ir::Value second = upper_half(rest);
        return ir::Values{ir::cast(first, bfloat16), ir::cast(second, bfloat16),
                          ir::cast(rest - second, bfloat16)};
      }));
  Tensor parts = allocate_tensor("matmul", {3 * task.m, task.k}, bfloat16, backend);
  MapTask split{&kSplit, {1, 1, task.m, task.k}, {task.x.access()}};
  for (int64_t part = 0; part < 3; ++part)
    split.operands.push_back(
        Matrices{parts.internal().storage.get(), bfloat16, part * task.k, {}, 3 * task.k, 1}
            .access());
  run_map(backend, split);
  return parts;
}

/// One kernel's source, built for one product at a time, and for several if that is ever needed.
class WeightKernel final : public BatchableKernel {
 public:
  WeightKernel(CudaBackend& backend, const WeightProductTask& task, const WeightSchedule& schedule,
               const KernelConstants& constants)
      : backend_(backend),
        schedule_(schedule),
        source_(weight_source(task, constants)),
        most_shared_bytes_(std::min(schedule.shared_bytes(task, schedule.rows),
                                    backend.hardware().shared_bytes)) {}

  void launch(const WeightProductTask& task, WeightProblem problem) const {
    const int64_t blocks = schedule_.blocks(task);
    const int shared_bytes = schedule_.shared_bytes(task, problem.m);
    if (schedule_.is_wgmma) {
      RawTensorMap x_map = tensor_map({task.x, {1, 1}, task.m, task.k, true}, schedule_.rows, 1,
                                      RawTensorMap::kUint16);
      std::array<void*, 2> arguments{&problem, &x_map};
      static constexpr std::array kSizes{sizeof problem, sizeof x_map};
      return launch_as(1, blocks, shared_bytes, {arguments, kSizes});
    }
    // The last word of a held launch is its shared memory.
    std::array<uint64_t, sizeof problem / 8 + 1> words{};
    std::memcpy(words.data(), &problem, sizeof problem);
    words.back() = shared_bytes;
    if (!hold(backend_, blocks, words)) launch_problems({&problem, 1}, blocks, shared_bytes);
  }

  void launch_together(std::span<HeldLaunch> launches) const override {
    while (!launches.empty()) {
      std::array<WeightProblem, kMostProblems> problems{};
      for (WeightProblem& unused : problems) unused.first_block = UINT32_MAX;
      size_t count = 0;
      int64_t blocks = 0;
      int shared_bytes = 0;
      for (; count < std::min(launches.size(), problems.size()); ++count) {
        const HeldLaunch& held = launches[count];
        std::memcpy(&problems[count], held.words.data(), sizeof(WeightProblem));
        problems[count].first_block = static_cast<unsigned>(blocks);
        blocks += held.groups;
        shared_bytes = std::max(shared_bytes, static_cast<int>(held.words.back()));
      }
      launch_problems(std::span(problems).first(count == 1 ? 1 : kMostProblems), blocks,
                      shared_bytes);
      launches = launches.subspan(count);
    }
  }

 private:
  static constexpr int kMostProblems = 3;

  void launch_problems(std::span<WeightProblem> problems, int64_t blocks, int shared_bytes) const {
    std::array<void*, 1> arguments{problems.data()};
    const std::array sizes{problems.size_bytes()};
    launch_as(static_cast<int>(problems.size()), blocks, shared_bytes, {arguments, sizes});
  }

  void launch_as(int problems, int64_t blocks, int shared_bytes,
                 const LaunchArguments& arguments) const {
    backend_.context().launch(function_for(problems),
                              {blocks, schedule_.threads(), shared_bytes, schedule_.splits},
                              arguments);
  }

  FunctionHandle function_for(int problems) const {
    const std::lock_guard lock(mutex_);
    std::optional<OwnedFunction>& function = problems == 1 ? single_ : merged_;
    if (!function) {
      function.emplace(backend_.context(),
                       backend_.build(problems_definition(problems) + source_,
                                      schedule_.entry_name(), most_shared_bytes_));
    }
    return function->get();
  }

  CudaBackend& backend_;
  WeightSchedule schedule_;
  std::string source_;
  int most_shared_bytes_;
  mutable std::mutex mutex_;
  mutable std::optional<OwnedFunction> single_;
  mutable std::optional<OwnedFunction> merged_;
};

}  // namespace

bool CudaBackend::weight_product(const WeightProductTask& task) {
  const std::optional<WeightSchedule> schedule = schedule_weight_product(task, hardware_);
  if (!schedule) return GpuBackend::weight_product(task);
  const KernelConstants constants = weight_constants(task, *schedule);
  MemoKey key = constants.key();
  key.add(this);
  // The epilogue's formula owns the kernel, and frees it.
  const WeightKernel& kernel =
      *epilogue_or_cast(task.epilogue.formula, float32, task.c.dtype).derived.get(key, [&] {
        return std::make_unique<WeightKernel>(*this, task, *schedule, constants);
      });

  const Tensor parts = schedule->parts > 1 ? parts_of_rows(*this, task) : Tensor();
  const Matrices x =
      schedule->parts > 1 ? Matrices::of(Access::of(parts, {1, 1, 3 * task.m, task.k})) : task.x;
  const int64_t rows = task.m * schedule->parts;
  const Context::Scope scope(context_);
  const auto use = [&](const Matrices& matrices, bool writes) {
    context_.use(DeviceStorage::of(*matrices.storage).usage, writes);
    return cuda::describe(matrices);
  };
  WeightProblem problem{.m = narrow(rows),
                        .n = narrow(task.n),
                        .k = narrow(task.k),
                        .slots = narrow(schedule->slots(task)),
                        .weights_are_settled =
                            recorded_launches != nullptr &&
                            !DeviceStorage::of(*task.weights.storage).usage.is_written_in_a_graph(),
                        .x = use(x, false),
                        .weights = use(task.weights, false),
                        .c = use(task.c, true)};
  if (task.group_ends != nullptr) {
    context_.use(DeviceStorage::of(*task.group_ends->internal().storage).usage, false);
    problem.group_ends = reinterpret_cast<const int*>(address_of(*task.group_ends));
  }
  std::ranges::transform(task.epilogue.operands, problem.epilogue_operands,
                         [&](const Matrices& operand) { return use(operand, false); });
  std::ranges::transform(task.epilogue.scalars, problem.epilogue_scalars,
                         [](const ElementBits& scalar) { return scalar.words[0]; });
  kernel.launch(task, problem);
  return true;
}

}  // namespace numweft::cuda
