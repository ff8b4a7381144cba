#pragma once

// The cost model of Hopper's product. It is fitted to `python -m bench.configs` on an H100 and an
// H200.

#include "backends/cuda/gemm/tensor_cores.h"

namespace numweft::cuda {

/// `task` is the product that the kernel sees, which is swapped if the configuration is.
gpu::TileCost wgmma_cost(const gpu::GemmConfig& config, const MatmulTask& task,
                         const InputForm& form, const gpu::Hardware& hardware);

}  // namespace numweft::cuda
