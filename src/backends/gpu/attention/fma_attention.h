#pragma once

// The portable attention kernels, as the fallback of those that multiply parts of float32.

#include "backends/gpu/gpu_backend.h"
#include "primitives/attention/attention.h"

namespace numweft::gpu {

/// The forward pass if `result` is given, and else the backward one. The launches do nothing unless
/// the first int32 of `condition` is set when they start.
void attend_with_fma_if(const Tensor& condition, GpuBackend& backend, const AttentionTask& task,
                        const Tensor* result, const AttentionGradients* gradients);

}  // namespace numweft::gpu
