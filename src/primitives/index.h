#pragma once

// Gather and scatter, the primitives behind indexing with arrays.

#include <cstdint>

#include "primitives/access.h"

namespace numweft {

/// Moves elements between a dense array and an indexed one, of one dtype.
struct IndexTask {
  // Positions among the operands. The int64 offsets are added to those of the indexed array.
  static constexpr int kIndexed = 0;
  static constexpr int kOffsets = 1;
  static constexpr int kDense = 2;
  /// The offset of an element that a scatter leaves out.
  static constexpr int64_t kSkip = INT64_MIN;

  Dims shape;
  Accesses operands;
  /// What every offset is a multiple of, and is smaller than in magnitude.
  int64_t offset_unit;
  int64_t offset_limit;
  /// If a scatter may write one place twice, the last write in row-major order wins. Dimensions
  /// along which the offsets are the same never lead to one place twice.
  bool may_repeat = false;
  /// For the CPU alone: a scatter adds in that order, int64 to int64, or floats of 32 or 64 bits to
  /// float64.
  bool adds = false;
};

// Each merges the task's dimensions, and runs it unless it is empty.
void run_gather(Backend& backend, IndexTask& task);
void run_scatter(Backend& backend, IndexTask& task);

}  // namespace numweft
