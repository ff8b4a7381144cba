#pragma once

#include <string_view>

#include "numweft/tensor.h"

namespace numweft {

/// `destination[...] = source`, with any cast but complex to real. Both are on one device.
void assign(std::string_view name, const Tensor& destination, const Operand& source);

}  // namespace numweft
