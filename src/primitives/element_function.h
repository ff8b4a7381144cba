#pragma once

// The loops that maps run on the host, for a caller that binds their operands itself. The CPU's
// back end defines these functions.

#include <cstddef>
#include <cstdint>
#include <span>

#include "ir/formula.h"
#include "ir/node.h"

namespace numweft {

/// Computes `count` adjacent elements in the host's memory, from up to three operands.
using ElementFunction = void (*)(void* result, const void* a, const void* b, const void* c,
                                 int64_t count);

/// For a node whose last argument has the type `operand`, and a count of 1.
ElementFunction element_function(const ir::Node& node, DType operand);
/// The same for any count.
ElementFunction block_function(const ir::Node& node, DType operand);
/// The same for a second operand that is one element. Null if there is none.
ElementFunction block_function_of_scalar(const ir::Node& node);

// These leave one result: the fold of a block of one element or more, or the sum of the products of
// two blocks of floats.
ElementFunction fold_function(ir::Fold fold, DType type);
ElementFunction dot_function(DType type);

/// Elements in the host's memory, `stride` elements apart.
struct HostVector {
  std::byte* data;
  int64_t stride;
};

/// Evaluates a formula with one output on a few elements. `operands` are its inputs, then its
/// output, which may overlap them unless `is_new`.
void evaluate_on_host(const ir::Formula& formula, int64_t count,
                      std::span<const HostVector> operands, bool is_new);

}  // namespace numweft
