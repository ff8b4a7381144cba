#include "backends/cuda/linalg/panel_plan.h"

#include <algorithm>
#include <bit>

#include "primitives/linalg/panel.h"

namespace numweft::cuda {
namespace {

using Kernel = PanelPlan::Kernel;

constexpr int kThreads = PanelPlan::kThreads;
/// The registers that a thread spends on its part of a panel.
constexpr int kBytesOfAThread = 512;
constexpr int kNarrowest = 4;

int held_by(int threads, int64_t rows) {
  return static_cast<int>(power_of_two_above(ceil_div(rows, threads)));
}

/// The greatest power of two of multiprocessors that each matrix can have.
int processors_of_each(const Tensor& matrices, const gpu::Hardware& hardware) {
  return static_cast<int>(std::bit_floor<uint64_t>(hardware.processors / matrices.shape()[0]));
}

std::optional<PanelPlan> pipeline(Kernel kernel, const Tensor& matrices,
                                  const gpu::Hardware& hardware) {
  const DType dtype = matrices.dtype();
  const int64_t rows = matrices.shape()[1];
  const int held = std::max(held_by(kThreads, rows), 2);
  const int width = std::min(kBytesOfAThread / itemsize(dtype) / held, 8);
  const int blocks = processors_of_each(matrices, hardware);
  if (rows <= 32 || width < kNarrowest || blocks < 8) return std::nullopt;
  // Every block reads every earlier column, and with long ones that would saturate the cache.
  return PanelPlan{kernel, dtype, width * std::min(blocks, width < 8 ? 64 : 128), held, width};
}

std::optional<PanelPlan> cluster_lu(const Tensor& matrices, const gpu::Hardware& hardware) {
  // The clusters of a launch should all run at once.
  constexpr int64_t kClusters = 12;
  const DType dtype = matrices.dtype();
  const int64_t rows = matrices.shape()[1];
  if (hardware.capability < 90 || rows * itemsize(dtype) <= kThreads * kBytesOfAThread / kNarrowest)
    return std::nullopt;
  const int held = held_by(PanelPlan::kClusterMembers * kThreads, rows);
  const int width = std::min(kBytesOfAThread / itemsize(dtype) / held, 32);
  if (width < kNarrowest) return std::nullopt;
  return PanelPlan{Kernel::kClusterLu,
                   dtype,
                   width * kClusters,
                   held,
                   width,
                   held * width * kThreads * itemsize(dtype)};
}

std::optional<PanelPlan> tiled_cholesky(const Tensor& matrices, const gpu::Hardware& hardware) {
  const int64_t rows = matrices.shape()[1];
  const int64_t all_rows = matrices.shape()[0] * rows;
  if (rows <= PanelPlan::kCholeskyTile || matrices.shape()[0] > hardware.processors / 4)
    return std::nullopt;
  // Up to this width, the panel's arithmetic hides behind its critical path. Beyond it, matrix
  // products are the faster.
  const int64_t widest = power_of_two_above(int64_t{hardware.processors} * 32768 / all_rows);
  return PanelPlan{Kernel::kTiledCholesky, matrices.dtype(), std::max<int64_t>(widest, 256)};
}

std::optional<PanelPlan> resident_tridiagonal(const Tensor& matrices,
                                              const gpu::Hardware& hardware) {
  const int64_t n = matrices.shape()[1];
  if (n > PanelPlan::most_resident_rows(matrices, hardware)) return std::nullopt;
  // Starting again on what is left gives threads fewer rows, and fits more columns in shared
  // memory.
  constexpr int64_t kStage = 4 * kThreads;
  const int64_t stages = ceil_div(n, kStage);
  return PanelPlan{.kernel = Kernel::kResidentTridiagonal,
                   .dtype = matrices.dtype(),
                   .widest = n - (stages - 1) * kStage,
                   .held_rows = stages > 1 ? static_cast<int>(4 * stages) : held_by(kThreads, n),
                   .shared_bytes = hardware.shared_bytes - (4 << 10),
                   .blocks = std::min(held_by(8, n), processors_of_each(matrices, hardware))};
}

}  // namespace

int64_t PanelPlan::most_resident_rows(const Tensor& matrices, const gpu::Hardware& hardware) {
  constexpr int kColumnsOfABlock = 32;
  if (hardware.capability < 80 || is_complex(matrices.dtype())) return 0;
  return kColumnsOfABlock * std::min(processors_of_each(matrices, hardware), 128);
}

std::optional<PanelPlan> PanelPlan::of(PanelStep step, const Tensor& matrices,
                                       const gpu::Hardware& hardware) {
  if (hardware.capability < 80 || is_complex(matrices.dtype()) || matrices.size() == 0)
    return std::nullopt;
  for (const int axis : {1, 2}) {
    if (std::abs(matrices.strides()[axis]) * itemsize(matrices.dtype()) > INT32_MAX)
      return std::nullopt;
  }
  switch (step) {
    case PanelStep::kLu: {
      const std::optional<PanelPlan> plan = pipeline(Kernel::kPipelinedLu, matrices, hardware);
      return plan ? plan : cluster_lu(matrices, hardware);
    }
    case PanelStep::kHouseholder: return pipeline(Kernel::kPipelinedQr, matrices, hardware);
    case PanelStep::kCholesky: return tiled_cholesky(matrices, hardware);
    case PanelStep::kTridiagonalize: return resident_tridiagonal(matrices, hardware);
    default: return std::nullopt;
  }
}

const char* PanelPlan::name() const {
  constexpr std::array kNames{"pipelined_lu", "cluster_lu", "pipelined_qr", "tiled_cholesky",
                              "resident_tridiagonal"};
  return kNames[static_cast<size_t>(kernel)];
}

KernelConstants PanelPlan::constants() const {
  constexpr std::array kHeaders{"pipelined_lu.cuh", "cluster_lu.cuh", "pipelined_qr.cuh",
                                "tiled_cholesky.cuh", "resident_tridiagonal.cuh"};
  return {kHeaders[static_cast<size_t>(kernel)],
          {{"Element", dtype}, {"kHeld", held_rows}, {"kWidth", width}}};
}

}  // namespace numweft::cuda
