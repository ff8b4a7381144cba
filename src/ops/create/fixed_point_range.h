#pragma once

#include <optional>
#include <string_view>

#include "core/backend.h"

namespace numweft {

/// `first + index * step`, whose last element is `last`.
struct RealRange {
  double first;
  double step;
  double last;
  int64_t length;
  /// How an element becomes an integer: rounded down, or else toward zero.
  bool floors;
};

/// Computes the range in 64-bit fixed point, for a device without float64, so that each element is
/// rounded once. Returns nothing for a range of under two elements or beyond float32's normal
/// numbers, and for a complex or bool dtype.
std::optional<Tensor> fixed_point_range(std::string_view name, const RealRange& range, DType dtype,
                                        Backend& backend);

}  // namespace numweft
