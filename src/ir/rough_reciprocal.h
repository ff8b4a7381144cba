#pragma once

// A quotient that a GPU may take in a few instructions, where an exact one has a dozen and a
// branch.

#include "ir/arithmetic.h"

namespace numweft::ir {

/// The immediate of such a kDivide node.
inline constexpr uint64_t kRoughReciprocal = 1;

/// 1 / x within 3 units, for x from 2^-126 to 2^126.
inline Value rough_reciprocal(Value x) {
  return x.builder->emit(Op::kDivide, x.type(), {like(x, 1), x}, kRoughReciprocal);
}

}  // namespace numweft::ir
