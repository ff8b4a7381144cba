#pragma once

#include "ir/formula.h"

namespace numweft::ir {

/// The maximum or the minimum of the real floats that are not NaN, or NaN if there are none. The
/// same arguments give the same object, by which a back end can know it.
const Reduction& nan_extreme(DType dtype, Fold fold);

}  // namespace numweft::ir
