#pragma once

// The immediates that a kFma node may have.

#include <cstdint>

namespace numweft::ir {

/// The addend is the negative of the rounded product, so the result is that product's rounding
/// error. A device that may split an fma must compute it in another way.
inline constexpr uint64_t kProductError = 1;

/// For GPU kernels: each factor is an int32 or a uint32 that packs four bytes of the same
/// signedness, and their dot product is added.
inline constexpr uint64_t kDotOfBytes = 2;

}  // namespace numweft::ir
