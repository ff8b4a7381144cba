#pragma once

// A product of 8-bit integers without tensor cores. Each operand is seen as words that pack four
// terms of a sum, and one instruction (dp4a, or WGSL's dot4I8Packed) multiplies and adds all four.

#include "backends/gpu/gpu_backend.h"
#include "primitives/matmul.h"

namespace numweft::gpu {

/// Whether the product is of bytes, and large enough to repay packing them.
bool suits_packed_bytes(const MatmulTask& task);

/// The product of words, good only for choosing a kernel: operands that must be packed do not have
/// their buffers yet.
MatmulTask packed_form_of(const MatmulTask& task);

/// Packs the operands that need it, and hands the product of words to `multiply`.
void with_packed_bytes(GpuBackend& backend, const MatmulTask& task,
                       FunctionRef<void(const MatmulTask&)> multiply);

}  // namespace numweft::gpu
