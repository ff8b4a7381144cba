#pragma once

#include <optional>

#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gpu_backend.h"

namespace numweft::cuda {

/// One of CUDA's own kernels for a panel step, sized for some matrices. They are for a few real
/// matrices, where a portable kernel would leave the card idle between its launches.
struct PanelPlan {
  enum class Kernel : uint8_t {
    kPipelinedLu,
    kClusterLu,
    kPipelinedQr,
    kTiledCholesky,
    kResidentTridiagonal,
  };
  static constexpr int kThreads = 256;
  static constexpr int kClusterMembers = 8;
  static constexpr int kCholeskyTile = 64;

  /// Nothing if the portable kernel is as good, or if none of these fits.
  static std::optional<PanelPlan> of(PanelStep step, const Tensor& matrices,
                                     const gpu::Hardware& hardware);

  /// The largest side of these matrices that the resident tridiagonalisation would take.
  static int64_t most_resident_rows(const Tensor& matrices, const gpu::Hardware& hardware);

  const char* name() const;
  KernelConstants constants() const;

  Kernel kernel;
  DType dtype;
  /// The most columns that the step should be given.
  int64_t widest;
  int held_rows = 0;
  /// The columns of a thread block, or of a cluster.
  int width = 0;
  /// The most dynamic shared memory that a launch takes.
  int shared_bytes = 0;
  /// For a tridiagonalisation, the thread blocks of a matrix.
  int blocks = 0;
};

}  // namespace numweft::cuda
