#pragma once

#include <optional>

#include "numweft/tensor.h"

namespace numweft {

/// `repeat` along the first axis, for a contiguous host array that no transform follows, with no
/// list of positions in between. `ends` is the running sum of the counts. It declines any other
/// call.
std::optional<Tensor> repeat_on_host(const Tensor& x, const Tensor& ends);

}  // namespace numweft
