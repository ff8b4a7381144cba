#pragma once

// How a convolution of few channels runs in halo_conv.cuh or halo_filters.cuh, as far as that needs
// no device.

#include "backends/cuda/conv/conv_plan.h"

namespace numweft::cuda {

struct HaloPlan {
  /// Nothing, unless the task suits the kernel.
  static std::optional<HaloPlan> of(const ConvTask& task, const gpu::Hardware& hardware);

  static constexpr int kThreads = 256;
  /// Two blocks fit a multiprocessor of a card for data centres.
  static constexpr int kMostSharedBytes = 112 << 10;

  KernelConstants constants;
  HaloProblem problem;
  int blocks;
  int shared_bytes;
};

}  // namespace numweft::cuda
