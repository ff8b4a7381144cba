#pragma once

// `scaled_matmul` with a scale for each block of its factors.

#include "numweft/products.h"

namespace numweft {

/// Whether a scale varies along k, or serves a block of several rows or columns.
bool has_block_scales(const Tensor& a, const Tensor& b, const Operand& scale_a,
                      const Operand& scale_b);

Tensor block_scaled_matmul(const Tensor& a, const Tensor& b, const Operand& scale_a,
                           const Operand& scale_b, DType out_dtype);

}  // namespace numweft
