#pragma once

// What a card is, from the driver and from NVIDIA's published figures.

#include "backends/cuda/runtime/compiler.h"
#include "backends/gpu/gpu_backend.h"

namespace numweft::cuda {

/// What the driver keeps of a multiprocessor's shared memory for each block.
inline constexpr int kReservedBytes = 1024;

/// The card's own compute capability, such as 90.
int capability_of(int index);
/// The card's own architecture, or the older one that NUMWEFT_CUDA_ARCH names.
Target target_of(int index, const Compiler& compiler);
gpu::Hardware hardware_of(int index, Target target);
DeviceInfo describe_card(int index, Target target);

/// The multiply-adds that a multiprocessor's tensor cores do in a cycle, by warp-level instructions
/// and with sums of at least 32 bits. A rate is 0 where they do not take the dtype.
struct WarpRates {
  int float64;
  int tf32;
  int float16;
  int float8;
  int int8;
};
WarpRates warp_rates(const gpu::Hardware& hardware);

/// Fills in what the hardware's architecture says about it.
gpu::Hardware with_published_rates(gpu::Hardware hardware, bool is_geforce);

/// The most shared memory that a block may have on an architecture.
int shared_bytes_on(int capability);

}  // namespace numweft::cuda
