#pragma once

// A convolution together with the moments of each channel of its result, as `compile` fuses them.

#include "nn/conv_operation.h"

namespace numweft::nn {

struct ConvMomentsAttributes {
  ConvAttributes conv;
  double eps;

  friend bool operator==(const ConvMomentsAttributes&, const ConvMomentsAttributes&) = default;
};

/// It takes the inputs of `kConv`, and gives its result and then those of `kMoments`, which are
/// contiguous. It is only evaluated, and never dispatched.
extern const Operation kConvMoments;

}  // namespace numweft::nn
