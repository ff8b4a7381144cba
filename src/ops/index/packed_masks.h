#pragma once

// `nonzero` and `x[mask]` on a device that queues its work. The mask is read once, to pack it into
// bits and count them. The host waits for the count, which is the result's size, and a second
// kernel writes the result. Both functions decline what a transform or a trace follows, and leave
// the errors to the usual way.

#include <optional>

#include "numweft/tensor.h"

namespace numweft {

/// Where a vector of bools is true.
std::optional<Tensor> positions_by_packing(const Tensor& mask);
/// The elements of a contiguous array that a mask of its shape picks.
std::optional<Tensor> elements_by_packing(const Tensor& x, const Tensor& mask);

}  // namespace numweft
