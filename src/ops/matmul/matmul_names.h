#pragma once

// The names that `precision=` takes, and those that `kernel=` takes: the library's own, and those
// of registered products.

#include <string>

#include "ops/matmul/matmul_operation.h"

namespace numweft {

/// Sets `kernel` or `outside`.
void parse_kernel(const std::string& name, MatmulAttributes& attributes);

Precision parse_precision(std::string_view operation, const std::string& name);

}  // namespace numweft
