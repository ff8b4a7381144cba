// Checks of arrays' values that do not make the host wait for a GPU.

#pragma once

#include "numweft/tensor.h"

namespace numweft {

/// A copy of `x` that carries a check: unless all of `is_valid` holds, it is a ValueError with the
/// text "name: rule". A GPU raises it when something that was computed from the copy is read. Both
/// texts are literals.
Tensor checked_copy(std::string_view name, const Tensor& x, const Tensor& is_valid,
                    std::string_view rule);

/// A check on `evidence`, whose leading axes are the batches of any enclosing `vmap`. It either
/// throws, or attaches a deferred check to `copy`.
using Inspection = void (*)(std::string_view name, const Tensor& copy, const Tensor& evidence,
                            std::string_view rule);

/// Like `checked_copy`, but the caller supplies the check.
Tensor inspected_copy(std::string_view name, const Tensor& x, const Tensor& evidence,
                      Inspection inspection, std::string_view rule = {});

}  // namespace numweft
