#pragma once

// The basic operation behind everything that folds axes away.

#include <string_view>

#include "core/apply.h"
#include "core/dtypes.h"
#include "ir/formula.h"
#include "numweft/reductions.h"
#include "ops/elementwise/map_operation.h"

namespace numweft {

using ir::Fold;

struct ReduceAttributes {
  /// Its `start` takes an element of each input, and then perhaps their position.
  const ir::Reduction* reduction;
  /// A bit for each axis that is folded.
  uint32_t axes;
  bool keepdims;
  /// The last input of the reduction's `finish`.
  ElementBits parameter{};
  /// Whether `start` takes the row-major position among the folded axes, as int64.
  bool takes_position = false;
  /// Where the other inputs of `start` come from. The first is a tensor. Empty if all are.
  MapArguments arguments{};
  /// Set if it is a plain one, whose `start` and `finish` only cast, and perhaps divide by the
  /// count. Any other that gives floats is a sum.
  std::optional<ir::Fold> fold{};
  bool averages = false;
  /// What is folded, if not the shape of the first input. Only `compile` sets it.
  Dims shape{};

  const Dims& shape_for(const Dims& first_input) const {
    return shape.empty() ? first_input : shape;
  }

  MapArguments arguments_for(size_t tensors) const {
    return arguments.empty()
               ? MapArguments::filled(static_cast<int>(tensors), MapArgument::tensor())
               : arguments;
  }
  friend bool operator==(const ReduceAttributes&, const ReduceAttributes&) = default;
};

extern const Operation kReduce;
extern const Derivatives kReduceDerivatives;

/// The inputs broadcast to the shape of the first. Over an empty axis, it finishes the identity.
Tensor apply_reduce(std::string_view name, std::span<const Tensor> inputs,
                    const ReduceAttributes& attributes);

/// The same, for any number of results.
Tensors apply_reduction(std::string_view name, std::span<const Tensor> inputs,
                        const ReduceAttributes& attributes);

/// Adds up what `start` gives.
ir::Reduction sum_reduction(ir::Formula start, ir::Formula finish);
/// The same, with a `finish` that casts.
ir::Reduction sum_reduction(const ir::Formula& start, const std::vector<DType>& results);

/// `mean`, with a result of `dtype`.
Tensor mean_in(DType dtype, const Tensor& x, const ReduceOptions& options);

/// How many elements go into each result.
int64_t reduced_count(const Dims& shape, uint32_t axes);

}  // namespace numweft
