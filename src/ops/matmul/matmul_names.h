#pragma once

// The names that `kernel=` takes: the library's own, and those of registered products.

#include <string>

#include "ops/matmul/matmul_operation.h"

namespace numweft {

/// Sets `kernel` or `outside`.
void parse_kernel(const std::string& name, MatmulAttributes& attributes);

}  // namespace numweft
