#pragma once

#include "backends/cpu/map/loops.h"

namespace numweft::cpu {

/// The node's arithmetic on one element, or null. A vector loop would store that element through a
/// mask, which keeps the next step waiting.
Loop find_single_step(const ir::Node& node, DType operand);

}  // namespace numweft::cpu
