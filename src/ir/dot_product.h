#pragma once

#include "ir/formula.h"

namespace numweft::ir {

/// The sum of a * b, or of conj(a) * b for a complex dtype, computed in that dtype. The same
/// arguments give the same object, by which a back end can know it.
const Reduction& dot_product(DType dtype, bool conjugates = false);

}  // namespace numweft::ir
