#pragma once

#include <string>
#include <vector>

#include "backends/gpu/gpu_backend.h"
#include "backends/webgpu/api.h"

namespace numweft::webgpu {

struct Adapter {
  WGPUAdapter handle;
  WGPULimits limits;
  WGPUAdapterType type;
  gpu::Hardware hardware;
  bool has_float64;
  /// The most bytes of arguments that can go with a dispatch itself, or 0.
  uint32_t push_constant_bytes;
  /// The multiply-adds that one submission may hold. A driver resets a card whose job runs for
  /// seconds, and a slow card of this adapter's type needs under a second for these.
  double most_work;
  /// The memory that each size of array may take in spare buffers, so that kernels can overlap.
  int64_t spare_bytes;
  /// Its `device` is set later, by the back end.
  DeviceInfo info;
};

/// Discrete cards first, and software last. `why_absent` is set in those that cannot work.
std::vector<Adapter> list_adapters();

}  // namespace numweft::webgpu
