#pragma once

#include "numweft/tensor.h"

namespace numweft {

/// A copy of `x` that carries a check: unless all of `is_valid` holds, it is a ValueError with the
/// text "name: rule". A GPU raises it when something that was computed from the copy is read. Both
/// texts are literals.
Tensor checked_copy(std::string_view name, const Tensor& x, const Tensor& is_valid,
                    std::string_view rule);

/// Looks at `evidence`, which has any batches of `vmap` in front, and throws or leaves a check with
/// `copy`.
using Inspection = void (*)(std::string_view name, const Tensor& copy, const Tensor& evidence,
                            std::string_view rule);

/// The same, with a check of the caller's own.
Tensor inspected_copy(std::string_view name, const Tensor& x, const Tensor& evidence,
                      Inspection inspection, std::string_view rule = {});

}  // namespace numweft
