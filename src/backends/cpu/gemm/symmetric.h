#pragma once

#include "primitives/matmul.h"

namespace numweft::cpu {

/// Runs the task if it is a large matrix times its own transpose, and says whether it did. That
/// takes little over half of the arithmetic, since one triangle is a copy of the other.
bool multiply_symmetric(const MatmulTask& task);

}  // namespace numweft::cpu
