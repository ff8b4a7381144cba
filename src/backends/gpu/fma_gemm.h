#pragma once

// The matrix kernels that use ordinary multiply-adds, and so serve every dtype on every GPU.

#include "backends/gpu/gemm_choice.h"

namespace numweft::gpu {

void offer_fma_kernels(GemmChooser& chooser);
void launch_fma_kernel(GpuBackend& backend, const MatmulTask& task, const GemmConfig& config);

}  // namespace numweft::gpu
