#pragma once

#include <optional>

#include "backends/cuda/kernel_constants.h"
#include "backends/gpu/gpu_backend.h"

namespace numweft::cuda {

/// The kernels of a radix sort with one pass over memory for each byte of the key.
struct Onesweep {
  /// Nothing if the task is left to the portable kernels.
  static std::optional<Onesweep> of(const SortTask& task, const gpu::Hardware& hardware);
  KernelConstants constants() const;

  DType dtype;
  bool has_indices;
  int threads;
  int items;
};

}  // namespace numweft::cuda
