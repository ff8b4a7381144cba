#pragma once

#include "ir/formula.h"

namespace numweft {

/// The product of floats, carried as a significand and a separate exponent. A back end multiplies
/// in an order of its own, in which plain partial products could overflow though the whole does
/// not.
ir::Reduction scaled_product(DType input, DType result);

}  // namespace numweft
