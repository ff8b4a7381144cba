// Launches CUDA's own kernels for panel steps.

#include <array>

#include "backends/cuda/backend.h"
#include "backends/cuda/linalg/kernels/panel_problem.cuh"
#include "backends/cuda/linalg/panel_plan.h"
#include "core/dry_run.h"
#include "primitives/linalg/panel.h"
#include "primitives/map.h"

namespace numweft::cuda {
namespace {

using Kernel = PanelPlan::Kernel;

class PanelLaunch {
 public:
  PanelLaunch(CudaBackend& backend, const PanelTask& task, const PanelPlan& plan,
              FunctionHandle function)
      : backend_(backend), plan_(plan), function_(function) {
    const Tensor& panel = task.panel;
    problem_.panel = written(panel);
    problem_.matrix_stride = panel.strides()[0];
    problem_.row_step = static_cast<int>(panel.strides()[1] * itemsize(plan.dtype));
    problem_.column_step = static_cast<int>(panel.strides()[2] * itemsize(plan.dtype));
    if (task.side) {
      problem_.side = written(*task.side);
      problem_.side_matrix_stride = task.side->strides()[0];
      problem_.side_stride = task.side->strides()[1];
    }
    problem_.count = static_cast<int>(panel.shape()[0]);
    problem_.rows = static_cast<int>(panel.shape()[1]);
    problem_.columns = static_cast<int>(panel.shape()[2]);
    problem_.origin = static_cast<int>(task.origin);
  }

  void run() {
    switch (plan_.kernel) {
      case Kernel::kPipelinedLu:
      case Kernel::kPipelinedQr: return run_pipeline();
      case Kernel::kClusterLu: return run_sweep();
      case Kernel::kTiledCholesky: return run_tiles();
      case Kernel::kResidentTridiagonal: return run_resident();
    }
  }

 private:
  void* written(const Tensor& x) {
    backend_.context().use(DeviceStorage::of(*x.internal().storage).usage, true);
    return x.data();
  }

  /// Makes an empty mailbox, with so many elements for each matrix.
  void open_mailbox(int64_t elements) {
    const Dims shape{(kMailboxHeaderBytes + problem_.count * elements * itemsize(plan_.dtype)) / 4};
    mailbox_ = allocate_tensor("linalg", shape, int32, backend_);
    run_copy(backend_, shape, Access::of(ElementBits::of(int32_t{-1}), int32, shape),
             Access::of(mailbox_, shape));
    problem_.mailbox = written(mailbox_);
    problem_.mail_stride = elements;
  }

  /// Launches so many thread blocks for each matrix.
  void launch(LaunchShape shape) {
    shape.blocks *= problem_.count;
    std::array<void*, 1> pointers{&problem_};
    const std::array sizes{sizeof(problem_)};
    backend_.context().launch(function_, shape, {pointers, sizes});
  }

  void run_pipeline() {
    open_mailbox(int64_t{problem_.columns + 1} * (plan_.held_rows * PanelPlan::kThreads + 32));
    problem_.blocks = static_cast<int>(ceil_div(problem_.columns, plan_.width));
    launch({int64_t{problem_.blocks} * (plan_.kernel == Kernel::kPipelinedLu ? 2 : 1),
            PanelPlan::kThreads});
  }

  void run_sweep() {
    const int64_t blocks = ceil_div(problem_.columns, plan_.width);
    for (int turn = 0; turn < (blocks == 1 ? 1 : blocks + 1); ++turn) {
      problem_.done = turn * plan_.width;
      const int64_t clusters = turn == 0 ? 1 : blocks - turn + (turn > 1 ? 1 : 0);
      launch({clusters * PanelPlan::kClusterMembers, PanelPlan::kThreads, plan_.shared_bytes,
              PanelPlan::kClusterMembers});
    }
  }

  void run_tiles() {
    constexpr int64_t kTile = PanelPlan::kCholeskyTile;
    const int64_t down = ceil_div(problem_.rows, kTile);
    const int64_t across = ceil_div(problem_.columns, kTile);
    open_mailbox(down * across * kTile * kTile);
    launch({down * across - across * (across - 1) / 2, PanelPlan::kThreads});
  }

  void run_resident() {
    open_mailbox(int64_t{4} * plan_.held_rows * PanelPlan::kThreads);
    const int column_bytes = problem_.rows * itemsize(plan_.dtype);
    problem_.blocks = plan_.blocks;
    problem_.resident_columns = std::min(static_cast<int>(ceil_div(problem_.rows, plan_.blocks)),
                                         plan_.shared_bytes / column_bytes);
    launch({.blocks = plan_.blocks,
            .threads = PanelPlan::kThreads,
            .shared_bytes = problem_.resident_columns * column_bytes,
            .is_cooperative = true});
  }

  CudaBackend& backend_;
  const PanelPlan& plan_;
  FunctionHandle function_;
  PanelProblem problem_{};
  Tensor mailbox_;
};

}  // namespace

int64_t CudaBackend::widest_panel(PanelStep step, const Tensor& matrices) const {
  const std::optional<PanelPlan> plan = PanelPlan::of(step, matrices, hardware_);
  const int64_t rows = matrices.shape()[1];
  // These kernels take no panel that is wider than it is tall.
  if (plan) return std::min(plan->widest, rows);
  const int64_t widest = GpuBackend::widest_panel(step, matrices);
  if (step != PanelStep::kTridiagonalize) return widest;
  const int64_t resident = PanelPlan::most_resident_rows(matrices, hardware_);
  return rows > resident ? std::min(widest, rows - resident) : widest;
}

void CudaBackend::panel(const PanelTask& task) {
  const Dims& shape = task.panel.shape();
  const std::optional<PanelPlan> plan = PanelPlan::of(task.step, task.panel, hardware_);
  const int64_t columns = task.step == PanelStep::kTridiagonalize ? task.origin : shape[2];
  if (!plan || columns > std::min(plan->widest, shape[1])) return GpuBackend::panel(task);
  const Context::Scope scope(context_);
  const KernelConstants constants = plan->constants();
  FunctionHandle function = tensor_core_kernels_.get(
      constants.key(), [&] { return build(constants.source(), plan->name(), plan->shared_bytes); });
  if (!DryRun::is_active()) PanelLaunch(*this, task, *plan, function).run();
}

}  // namespace numweft::cuda
