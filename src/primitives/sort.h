#pragma once

// The task of the primitives that sort and select.

#include <optional>

#include "numweft/tensor.h"

namespace numweft {

/// Sorts each row of `input` stably, in the order of `ir::sort_key`. All are contiguous, and not
/// empty.
struct SortTask {
  Tensor input;
  bool descending;
  /// A sort may omit one of the two results.
  std::optional<Tensor> values;
  std::optional<Tensor> indices;

  int64_t length() const { return input.shape().back(); }
  int64_t rows() const { return input.size() / length(); }
};

}  // namespace numweft
