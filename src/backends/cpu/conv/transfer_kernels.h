#pragma once

// Copies between a task's arrays and a thread's buffers. Their lines are short and scattered, which
// is slow work for a general map.

#include <vector>

#include "backends/cpu/conv/tile_kernels.h"
#include "primitives/conv.h"

namespace numweft::cpu {

/// Two offsets for each point of a shape, in row-major order. Most boxes are like the one before,
/// so the table is kept until its arguments change.
class OffsetTable {
 public:
  std::span<const OffsetPair> of(const Dims& shape, const Dims& in_a, const Dims& in_other);

 private:
  std::array<Dims, 3> arguments_;
  std::vector<OffsetPair> entries_;
};

/// Copies `shape` elements over the dimensions of a task, with a cast. The buffer has the
/// accumulator's dtype, and is channels-last or has adjacent positions along its last axis.
class Transfer {
 public:
  void load(const Dims& shape, const Access& array, const Access& buffer);
  void store(const Dims& shape, const Access& buffer, const Access& array);

 private:
  OffsetTable table_;
};

/// Makes word i of `pairs` of numbers i and i + `distance`, which are bfloat16 values as float32.
void pair_up(void* pairs, const void* numbers, int64_t count, int64_t distance);

}  // namespace numweft::cpu
