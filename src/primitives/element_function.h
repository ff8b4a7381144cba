#pragma once

#include <cstdint>

#include "ir/node.h"

namespace numweft {

/// Computes one element in the host's memory, from up to three operands. `count` must be 1.
using ElementFunction = void (*)(void* result, const void* a, const void* b, const void* c,
                                 int64_t count);

/// The function that a map runs on the host for a node whose last argument has the type `operand`.
/// The CPU's back end defines it.
ElementFunction element_function(const ir::Node& node, DType operand);

}  // namespace numweft
