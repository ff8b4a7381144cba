#pragma once

#include "backends/cpu/map/loops.h"

namespace numweft::cpu {

/// The loop that sums the products of two runs of floats, in the order of a plain sum.
Loop find_dot_loop(DType type);

}  // namespace numweft::cpu
