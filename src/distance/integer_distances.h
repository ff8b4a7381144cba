#pragma once

// Points whose coordinates are integers that a float32 would round.

#include <string_view>
#include <utility>

#include "numweft/tensor.h"

namespace numweft::distance {

/// For a matrix of integers and one of floats, in either order: floats whose distances are the
/// same. They are float64 where the device holds it, and elsewhere centred as far as the metric
/// allows.
std::pair<Tensor, Tensor> as_float_points(const Tensor& a, const Tensor& b,
                                          std::string_view metric);

// For a device without float64. Both matrices have one integer dtype, and the results are float32.
Tensor squared_integer_distances(const Tensor& a, const Tensor& b);
/// Minkowski distances, of a positive order `p` that may be infinite.
Tensor integer_distances(const Tensor& a, const Tensor& b, double p);

}  // namespace numweft::distance
