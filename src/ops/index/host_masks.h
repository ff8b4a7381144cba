#pragma once

// `x[mask]` for contiguous host arrays that no transform follows, with no list of positions in
// between. These decline any other call, and so leave the errors to the usual way.

#include <optional>

#include "numweft/tensor.h"

namespace numweft {

std::optional<Tensor> read_through_mask(const Tensor& x, const Tensor& mask);
bool write_through_mask(const Tensor& x, const Tensor& mask, const Tensor& values);

}  // namespace numweft
