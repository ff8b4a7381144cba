#pragma once

// The task of the primitives that sort and select.

#include <optional>

#include "numweft/tensor.h"

namespace numweft {

/// Sorts each row of `input` stably, in the order of `ir::sort_key`. All are contiguous, and not
/// empty.
struct SortTask {
  struct Places {
    int64_t first;
    int64_t stop;

    friend bool operator==(const Places&, const Places&) = default;
  };

  Tensor input;
  bool descending;
  /// A sort may omit one of the two results.
  std::optional<Tensor> values;
  std::optional<Tensor> indices;
  /// If set, only these places of a row must be right, and a back end may leave each side of them
  /// in any order. That order must be the same in every run, and for either result.
  std::optional<Places> places{};

  int64_t length() const { return input.shape().back(); }
  int64_t rows() const { return input.size() / length(); }
};

}  // namespace numweft
