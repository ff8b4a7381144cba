#pragma once

// The primitive behind writes at arrays of indices. A read at them is a map with a `Lookup`.

#include <cstdint>

#include "primitives/access.h"

namespace numweft {

/// Moves elements from a dense array to an indexed one, of one dtype.
struct IndexTask {
  // Positions among the operands. The offsets, which are int64 or have an `IndexRule`, are added to
  // those of the indexed array.
  static constexpr int kIndexed = 0;
  static constexpr int kOffsets = 1;
  static constexpr int kDense = 2;
  static constexpr int64_t kSkip = kSkippedOffset;

  Dims shape;
  Accesses operands;
  /// Every offset is a multiple of `offset_unit`, and smaller in magnitude than `offset_limit`.
  int64_t offset_unit;
  int64_t offset_limit;
  /// Whether a scatter may write one element twice. If so, the last write in row-major order wins.
  /// Points that differ only in dimensions along which the offsets are broadcast never collide.
  bool may_repeat = false;
  /// Whether a scatter adds its values in place of storing them, with the same bits on every run.
  /// The indexed array is then contiguous, and has `offset_limit` elements. It adds int64 to int64,
  /// and floats of 32 or 64 bits to their own dtype, or with `Capabilities::scatter_adds` to
  /// float64.
  bool adds = false;
  /// Whether the indexed array has no negative stride.
  bool runs_forward = false;
};

/// Merges the task's dimensions, and runs it unless it is empty.
void run_scatter(Backend& backend, IndexTask& task);

}  // namespace numweft
