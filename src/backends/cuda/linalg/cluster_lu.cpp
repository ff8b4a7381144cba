#include "backends/cuda/linalg/cluster_lu.h"

#include <array>

#include "backends/cuda/backend.h"
#include "primitives/linalg/panel.h"

namespace numweft::cuda {
namespace {

constexpr int kBlocks = 8;
constexpr int kThreads = 256;
constexpr int kBytesOfAThread = 512;
constexpr int kWidest = 32;
constexpr int kNarrowest = 4;

}  // namespace

std::optional<ClusterLu> ClusterLu::of(PanelStep step, const Tensor& matrices,
                                       const gpu::Hardware& hardware) {
  const DType dtype = matrices.dtype();
  const int64_t rows = matrices.shape()[1];
  if (step != PanelStep::kLu || hardware.capability < 90 || is_complex(dtype)) return {};
  const int in_one_block = widest_in_registers(step, rows, dtype);
  const bool fills_card = matrices.shape()[0] * kBlocks > hardware.processors;
  if (in_one_block == kWidest || (in_one_block > 0 && fills_card)) return {};
  const int64_t held = power_of_two_above(ceil_div(rows, kBlocks * kThreads));
  const int64_t width = std::min<int64_t>(kBytesOfAThread / itemsize(dtype) / held, kWidest);
  if (width < kNarrowest) return {};
  return ClusterLu{dtype, static_cast<int>(held), static_cast<int>(width)};
}

KernelConstants ClusterLu::constants() const {
  return {"cluster_lu.cuh", {{"Element", dtype}, {"kHeld", held_rows}, {"kWidth", width}}};
}

int64_t CudaBackend::widest_panel(PanelStep step, const Tensor& matrices) const {
  const auto kernel = ClusterLu::of(step, matrices, hardware_);
  return kernel ? kernel->width : GpuBackend::widest_panel(step, matrices);
}

void CudaBackend::panel(const PanelTask& task) {
  const Tensor& panel = task.panel;
  const auto kernel = ClusterLu::of(task.step, panel, hardware_);
  if (!kernel || panel.shape()[2] > kernel->width) return GpuBackend::panel(task);
  const Context::Scope scope(context_);
  const auto written = [&](const Tensor& x) {
    context_.use(DeviceStorage::of(*x.internal().storage).usage, true);
    return std::bit_cast<int64_t>(x.data());
  };
  std::array values{written(panel),      panel.strides()[0],      panel.strides()[1],
                    panel.strides()[2],  panel.shape()[1],        panel.shape()[2],
                    written(*task.side), task.side->strides()[0], task.side->strides()[1],
                    task.origin};
  std::array<void*, values.size()> arguments{};
  for (size_t i = 0; i < values.size(); ++i) arguments[i] = &values[i];
  const KernelConstants constants = kernel->constants();
  FunctionHandle function = tensor_core_kernels_.get(
      constants.key(), [&] { return build(constants.source(), "cluster_lu", 0); });
  context_.launch(function, {panel.shape()[0] * kBlocks, kThreads, 0, kBlocks}, {arguments});
}

}  // namespace numweft::cuda
