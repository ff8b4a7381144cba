#pragma once

#include "core/apply.h"

namespace numweft {

/// The attributes of `kConcat`.
struct Joint {
  int axis;
  DType dtype;

  friend bool operator==(const Joint&, const Joint&) = default;
};

extern const Operation kConcat;

/// The parts fit together along `axis`, and their length is not too large.
Tensor apply_concat(std::span<const Tensor> parts, int axis, DType dtype);

}  // namespace numweft
