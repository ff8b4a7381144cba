#pragma once

// The primitive behind sums, extrema and the other reductions.

#include <atomic>
#include <vector>

#include "ir/formula.h"
#include "primitives/access.h"

namespace numweft {

/// A cheaper way to fold a run of up to `kLongest` elements than by `start` and `combine`. Its
/// state has the one type of the reduction's accumulators, and begins as zeros.
struct RunFold {
  static constexpr int64_t kLongest = 256;

  /// Maps the state, followed by the inputs at one position, to the next state.
  ir::Formula step;
  /// Maps the state to an accumulator of the reduction.
  ir::Formula end;
};

/// Folds the last dimensions of a shape away.
struct ReduceTask {
  const ir::Reduction* reduction;
  /// The dimensions that are kept, then those that are reduced: one or more of each.
  Dims shape;
  int kept_rank;
  /// The inputs of the reduction's `start`, then the outputs of its `finish`. Outputs are
  /// contiguous, though perhaps in another order, with strides of 0 where reduced.
  Accesses operands;
  /// The last input of `finish`, such as the count that a mean divides by.
  ElementBits parameter{};
  /// A back end may use it in place of `start`.
  const RunFold* run_fold = nullptr;
  /// A formula of the same inputs as `start`. Neither reads the last of those, which is where its
  /// value at each position is stored. Only a back end that queues its work is given one.
  const ir::Formula* stored = nullptr;
  /// For a sum of floats on the CPU. It is set if a total is not finite, and perhaps if some are
  /// huge.
  std::atomic<bool>* may_overflow = nullptr;

  int64_t outputs() const { return element_count(shape.slice(0, kept_rank)); }
  int64_t length() const { return element_count(shape.slice(kept_rank, shape.size())); }
};

/// Merges the task's dimensions, and runs it. Its shape is not empty.
void run_reduce(Backend& backend, ReduceTask& task);

/// The partial results of a split reduction, whose first pass reduces each segment separately.
struct PartialResults {
  /// One buffer per accumulator. An output's partial result lies at that output's own offset,
  /// plus `outputs()` for each segment before its own.
  std::vector<Tensor> buffers;
  /// The second pass, which combines the segments' partial results and applies `finish`.
  ReduceTask merge;

  PartialResults(Backend& backend, const ReduceTask& task, int64_t segments);
};

}  // namespace numweft
