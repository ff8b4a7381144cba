#pragma once

// Loops for the products of ir/scaled_product.h, which carry their exponents apart.

#include <cstdint>

#include "numweft/core/dtype.h"

namespace numweft::cpu {

/// Multiplies running products, each a significand and an exponent, by a block of contiguous
/// factors.
using ProductLoop = void (*)(void* significands, int64_t* exponents, const void* factors,
                             int64_t count);

/// For float32 or float64. All factors go into one product, or each into a product of its own.
ProductLoop find_product_loop(DType type, bool into_one);

}  // namespace numweft::cpu
