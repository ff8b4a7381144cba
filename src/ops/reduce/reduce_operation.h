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
struct RunFold;

struct ReduceAttributes {
  /// The reduction's `start` takes an element of each input, and then their position if
  /// `takes_position`.
  const ir::Reduction* reduction;
  /// A bit for each axis that is folded.
  uint32_t axes;
  bool keepdims;
  /// The last input of the reduction's `finish`.
  ElementBits parameter{};
  /// Whether `start` takes the row-major position among the folded axes, as int64.
  bool takes_position = false;
  /// Where the inputs of `start`, other than the position, come from. The first must be a tensor.
  /// Empty means that all are tensors.
  MapArguments arguments{};
  /// Set for a plain reduction, whose `start` and `finish` only cast, and perhaps divide by the
  /// count. A reduction without it that gives floats is differentiated as a sum, so one that is not
  /// must be kept from transforms.
  std::optional<ir::Fold> fold{};
  bool averages = false;
  /// For a maximum or a minimum: whether NaN is left out.
  bool skips_nan = false;
  /// The shape that is reduced, if it is not that of the first input. Only `compile` sets it.
  Dims shape{};
  /// As in `ReduceTask`.
  const RunFold* run_fold = nullptr;

  Dims shape_for(const Dims& first_input) const { return shape.empty() ? first_input : shape; }

  MapArguments arguments_for(size_t tensors) const {
    return arguments.empty()
               ? MapArguments::filled(static_cast<int>(tensors), MapArgument::tensor())
               : arguments;
  }
  friend bool operator==(const ReduceAttributes&, const ReduceAttributes&) = default;
};

extern const Operation kReduce;
extern const Derivatives kReduceDerivatives;

/// What `kReduce` evaluates. For `stored`, see `ReduceTask`.
void run_reduction(const ReduceAttributes& reduce, std::span<const Tensor> inputs,
                   std::span<const Tensor> results, const ir::Formula* stored = nullptr);

/// Applies a reduction with one result. The inputs broadcast to the shape of the first. Over an
/// empty axis, the result is `finish` applied to the identity.
Tensor apply_reduce(std::string_view name, std::span<const Tensor> inputs,
                    const ReduceAttributes& attributes);

/// Like `apply_reduce`, for any number of results.
Tensors apply_reduction(std::string_view name, std::span<const Tensor> inputs,
                        const ReduceAttributes& attributes);

/// A reduction that sums each output of `start`.
ir::Reduction sum_reduction(ir::Formula start, ir::Formula finish);
/// A reduction that sums each output of `start`, and casts the totals to the dtypes `results`.
ir::Reduction sum_reduction(const ir::Formula& start, const std::vector<DType>& results);

/// `mean`, with a result of `dtype`.
Tensor mean_in(DType dtype, const Tensor& x, const ReduceOptions& options);

/// How many elements go into each result.
int64_t reduced_count(const Dims& shape, uint32_t axes);

}  // namespace numweft
