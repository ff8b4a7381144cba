#pragma once

// The primitive behind softmax and the norms.

#include "primitives/map.h"

namespace numweft {

/// A map whose formula may sum over a row, or take its maximum. If there is just one output, it may
/// alias an input exactly. Otherwise outputs overlap no input.
struct RowsTask : MapTask {
  /// The number of trailing dimensions that make up a row.
  int row_rank;
  /// A bit for each output that has one element for a row, and so strides of 0 along it.
  uint32_t per_row_outputs = 0;

  int outer_rank() const { return shape.size() - row_rank; }
  int64_t row_length() const { return element_count(shape.slice(outer_rank(), shape.size())); }
  /// Whether the last dimension has the smallest stride, in both the first input and the last
  /// output.
  bool rows_lie_together() const {
    return transposed_dimension({operands[0], operands.back()}, 0, shape.size()) < 0;
  }
};

/// Merges the task's dimensions, and runs it. Its shape is not empty.
void run_rows(Backend& backend, RowsTask& task);

}  // namespace numweft
