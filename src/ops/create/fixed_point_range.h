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

/// The range, computed in 64-bit fixed point for a device without float64, so that each element is
/// rounded once. It gives nothing if the range leaves that of float32, or the dtype is not real.
std::optional<Tensor> fixed_point_range(std::string_view name, const RealRange& range, DType dtype,
                                        Backend& backend);

}  // namespace numweft
