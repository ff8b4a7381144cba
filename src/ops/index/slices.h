#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/errors.h"
#include "numweft/tensor.h"

namespace numweft {

/// The `count` positions that a slice names: `start`, `start + step`, and so on.
struct SliceRange {
  int64_t start;
  int64_t step;
  int64_t count;
};

/// As in Python, negative bounds count from the end, and bounds beyond the axis are clipped.
inline SliceRange range_of(const Slice& slice, int64_t size) {
  if (slice.step == 0) fail<ValueError>("index: the step of a slice is 0");
  const int64_t step = std::max(slice.step, -INT64_MAX);
  const bool forward = step > 0;
  const auto bound = [&](int64_t given) {
    const int64_t lowest = forward ? 0 : -1;
    return std::clamp(given < 0 ? given + size : given, lowest, lowest + size);
  };
  const int64_t start = slice.start ? bound(*slice.start) : forward ? 0 : size - 1;
  const int64_t stop = slice.stop ? bound(*slice.stop) : forward ? size : -1;
  const int64_t span = forward ? stop - start : start - stop;
  return {start, step, span > 0 ? (span - 1) / std::abs(step) + 1 : 0};
}

}  // namespace numweft
