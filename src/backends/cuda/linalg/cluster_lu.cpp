#include "backends/cuda/linalg/cluster_lu.h"

#include <array>

#include "backends/cuda/backend.h"
#include "backends/gpu/linalg/panel_kernels.h"

namespace numweft::cuda {
namespace {

constexpr int kMembers = 8;
constexpr int kThreads = 256;
constexpr int kBytesOfAThread = 512;
constexpr int kWidest = 32;
constexpr int kNarrowest = 4;
/// The blocks of a sweep, whose clusters should all run at once.
constexpr int kBlocks = 12;

}  // namespace

std::optional<ClusterLu> ClusterLu::of(PanelStep step, const Tensor& matrices,
                                       const gpu::Hardware& hardware) {
  const DType dtype = matrices.dtype();
  const int64_t rows = matrices.shape()[1];
  if (step != PanelStep::kLu || hardware.capability < 90 || is_complex(dtype)) return {};
  const int in_one_block = gpu::lu_block_width(rows, dtype);
  const bool fills_card = matrices.shape()[0] * kMembers > hardware.processors;
  if (in_one_block >= 16 || (in_one_block > 0 && fills_card)) return {};
  const int64_t held = power_of_two_above(ceil_div(rows, kMembers * kThreads));
  const int64_t width = std::min<int64_t>(kBytesOfAThread / itemsize(dtype) / held, kWidest);
  if (width < kNarrowest) return {};
  return ClusterLu{dtype, static_cast<int>(held), static_cast<int>(width)};
}

KernelConstants ClusterLu::constants() const {
  return {"cluster_lu.cuh", {{"Element", dtype}, {"kHeld", held_rows}, {"kWidth", width}}};
}

int64_t CudaBackend::widest_panel(PanelStep step, const Tensor& matrices) const {
  const auto kernel = ClusterLu::of(step, matrices, hardware_);
  return kernel ? kernel->width * kBlocks : GpuBackend::widest_panel(step, matrices);
}

void CudaBackend::panel(const PanelTask& task) {
  const Tensor& panel = task.panel;
  const auto kernel = ClusterLu::of(task.step, panel, hardware_);
  if (!kernel || panel.shape()[2] > kernel->width * kBlocks) return GpuBackend::panel(task);
  const Context::Scope scope(context_);
  const auto written = [&](const Tensor& x) {
    context_.use(DeviceStorage::of(*x.internal().storage).usage, true);
    return std::bit_cast<int64_t>(x.data());
  };
  const Dims& shape = panel.shape();
  std::array values{written(panel),
                    panel.strides()[0],
                    panel.strides()[1],
                    panel.strides()[2],
                    shape[1],
                    shape[2],
                    written(*task.side),
                    task.side->strides()[0],
                    task.side->strides()[1],
                    task.origin,
                    shape[0],
                    int64_t{0}};
  std::array<void*, values.size()> arguments{};
  for (size_t i = 0; i < values.size(); ++i) arguments[i] = &values[i];
  const KernelConstants constants = kernel->constants();
  FunctionHandle function = tensor_core_kernels_.get(
      constants.key(), [&] { return build(constants.source(), "cluster_lu", 0); });
  const int64_t blocks = ceil_div(shape[2], kernel->width);
  for (int64_t turn = 0; turn < (blocks == 1 ? 1 : blocks + 1); ++turn) {
    values.back() = turn * kernel->width;
    const int64_t clusters = turn == 0 ? 1 : blocks - turn + (turn > 1 ? 1 : 0);
    context_.launch(function, {shape[0] * clusters * kMembers, kThreads, 0, kMembers}, {arguments});
  }
}

}  // namespace numweft::cuda
