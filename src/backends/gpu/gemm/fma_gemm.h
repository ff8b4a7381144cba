#pragma once

// The matrix kernels that use ordinary multiply-adds, and so serve every dtype on every GPU.

#include "backends/gpu/gemm/gemm_choice.h"

namespace numweft::gpu {

void offer_fma_kernels(GemmChooser& chooser);
void launch_fma_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config);
/// For a product of words, as `with_packed_bytes` gives it.
void launch_packed_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config);
/// The launch does nothing unless the first int32 of `condition` is set when it starts.
void launch_fma_kernel_if(const Tensor& condition, GpuBackend& backend, const MatmulTask& task,
                          int64_t split_depth);

}  // namespace numweft::gpu
