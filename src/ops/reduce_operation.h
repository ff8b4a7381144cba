#pragma once

// The basic operation behind everything that folds axes away.

#include <string_view>

#include "core/apply.h"
#include "core/dtypes.h"
#include "ir/formula.h"

namespace numweft {

struct ReduceAttributes {
  /// Its `start` takes an element.
  const ir::Reduction* reduction;
  /// A bit for each axis that is folded.
  uint32_t axes;
  bool keepdims;
  /// The last input of the reduction's `finish`.
  ElementBits parameter{};
};

/// Over an empty axis, it finishes the reduction's identity.
Tensor apply_reduce(std::string_view name, const Tensor& x, const ReduceAttributes& attributes);

/// How many elements go into each result.
int64_t reduced_count(const Dims& shape, uint32_t axes);

}  // namespace numweft
