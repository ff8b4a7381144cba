#pragma once

// The primitive behind writes at arrays of indices. A read at them is mostly a map with a `Lookup`.

#include <cstdint>

#include "primitives/access.h"

namespace numweft {

/// Moves elements from a dense array to an indexed one, of one dtype.
struct IndexTask {
  // Positions among the operands. The offsets, which are int64 or have an `IndexRule`, are added to
  // those of the indexed array. The CPU takes a rule too, for int32 and int64, and clears its
  // report.
  static constexpr int kIndexed = 0;
  static constexpr int kOffsets = 1;
  static constexpr int kDense = 2;
  static constexpr int64_t kSkip = kSkippedOffset;
  /// A GPU adds up to some thousands of rows in one launch, to a table with at most so many rows.
  static constexpr int32_t kMostGroupsOfFewRows = (1 << 23) - 1;

  Dims shape;
  Accesses operands;
  /// Every offset is a multiple of `offset_unit`, and smaller in magnitude than `offset_limit`.
  int64_t offset_unit;
  int64_t offset_limit;
  /// Whether a scatter may write one element twice. If so, the last write in row-major order wins.
  /// Points that differ in a dimension along which the indexed array has a stride never collide.
  bool may_repeat = false;
  /// Whether a scatter adds its values in place of storing them, with the same bits on every run.
  /// The indexed array is then contiguous, and has `offset_limit` elements. Its dtype is int64,
  /// float32 or float64.
  bool adds = false;
  /// Whether the indexed array has no negative stride.
  bool runs_forward = false;
  /// Whether nothing is written if the offsets' rule meets a bad index. Only a task that
  /// `may_repeat`, and takes its values from memory, can ask for this. The CPU needs one dimension.
  bool is_all_or_nothing = false;
  /// Makes the task a histogram. In place of offsets it has a contiguous vector of the dtype of
  /// these sorted limits. Each of those adds 1 to the element that is numbered by how many limits
  /// do not sort after it. There are fewer than 2^30 limits, of float32, float64, int64 or uint64,
  /// and none is NaN.
  const Tensor* limits = nullptr;
  /// For a sum: a contiguous array that has the starting values, in place of the indexed one.
  const Tensor* start = nullptr;
  /// Moves the elements the other way, as a gather. Only the CPU is asked to, since its maps cannot
  /// check indices as they read them.
  bool is_reversed = false;
};

/// Whether a GPU that adds `rows` rows of `length` values to a matrix of `size` elements can sort
/// the rows by destination.
inline bool can_sort_rows(int64_t rows, int64_t length, int64_t size) {
  return length >= 8 && rows < (1 << 30) && size / length < (1 << 30);
}

/// Whether it prefers that to atomics in global memory. Sorting takes a dozen launches, and pays
/// where atomics would be many, or would need a large table of totals.
inline bool sorts_rows(int64_t rows, int64_t length, int64_t size) {
  return can_sort_rows(rows, length, size) && rows * length + 4 * size >= 6 << 20;
}

/// Copies a sum's starting values to its indexed array, unless they are there.
void copy_start(Backend& backend, const IndexTask& task);

/// Merges the task's dimensions, and runs it unless it is empty.
void run_scatter(Backend& backend, IndexTask& task);

}  // namespace numweft
