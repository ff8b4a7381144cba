#pragma once

// A complex product as one real product of twice the width and depth. Read as real, a and c stay as
// they are, and under each row of b goes that row times i.

#include "backends/gpu/gpu_backend.h"
#include "primitives/matmul.h"

namespace numweft::gpu {

/// The real product, good only for choosing a kernel: operands that need a buffer do not have it
/// yet.
MatmulTask real_form_of(const MatmulTask& task);
void run_as_real(GpuBackend& backend, const MatmulTask& task);

}  // namespace numweft::gpu
