#pragma once

#include <array>

#include "backends/gpu/gpu_backend.h"
#include "ir/kernel.h"

namespace numweft::webgpu {

/// A rough estimate of a kernel's work, in multiply-adds or their like, from its instructions.
class KernelCost {
 public:
  explicit KernelCost(const ir::Kernel& kernel);

  double of_group(const gpu::TripCounts& rounds) const;

 private:
  /// A thread's cost for one iteration, by the nesting depth of variable-length loops.
  std::array<double, std::tuple_size_v<gpu::TripCounts> + 1> by_depth_{};
};

}  // namespace numweft::webgpu
