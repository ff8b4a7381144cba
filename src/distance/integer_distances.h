#pragma once

// For a device without float64, where the points' integers cannot be converted before they are
// subtracted. Both matrices have one integer dtype, and the results are float32.

#include "numweft/tensor.h"

namespace numweft::distance {

Tensor squared_integer_distances(const Tensor& a, const Tensor& b);
/// Minkowski's, of a positive order `p` that may be infinite.
Tensor integer_distances(const Tensor& a, const Tensor& b, double p);

}  // namespace numweft::distance
