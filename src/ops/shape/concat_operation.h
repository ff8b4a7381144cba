#pragma once

#include "core/apply.h"

namespace numweft {

/// The parts fit together along `axis`, and their length is not too large.
Tensor apply_concat(std::span<const Tensor> parts, int axis, DType dtype);

}  // namespace numweft
