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

/// The caller has checked that the parts' shapes agree except along `axis`, and that their total
/// length does not overflow.
Tensor apply_concat(std::span<const Tensor> parts, int axis, DType dtype);

}  // namespace numweft
