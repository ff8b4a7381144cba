#pragma once

#include "numweft/tensor.h"

namespace numweft {

/// A copy of `x` that carries a check: unless all of `is_valid` holds, it is a ValueError with the
/// text "name: rule". A GPU raises it when something that was computed from the copy is read. Both
/// texts are literals.
Tensor checked_copy(std::string_view name, const Tensor& x, const Tensor& is_valid,
                    std::string_view rule);

}  // namespace numweft
