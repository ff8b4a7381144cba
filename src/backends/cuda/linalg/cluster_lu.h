#pragma once

#include <optional>

#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gpu_backend.h"

namespace numweft::cuda {

/// The kernel that factors a tall panel in the registers of a cluster.
struct ClusterLu {
  /// Nothing if the card has no clusters, if one block is as good, or if the panel is too tall.
  static std::optional<ClusterLu> of(PanelStep step, const Tensor& matrices,
                                     const gpu::Hardware& hardware);
  KernelConstants constants() const;

  DType dtype;
  int held_rows;
  int width;
};

}  // namespace numweft::cuda
