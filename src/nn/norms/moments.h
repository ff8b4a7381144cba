#pragma once

// The statistics that batch norm and group norm normalise by.

#include "core/apply.h"

namespace numweft::nn {

/// Each has the compute dtype of the array, and its shape with ones at the axes that were folded.
struct Moments {
  Tensor mean;
  /// 1 / sqrt(variance + eps). It is in range even where the variance is not.
  Tensor inverse_deviation;
  /// Without Bessel's correction.
  Tensor variance;
};

struct MomentsAttributes {
  uint32_t axes;
  double eps;

  friend bool operator==(const MomentsAttributes&, const MomentsAttributes&) = default;
};

/// It takes an input of any strides.
extern const Operation kMoments;

/// Fills the contiguous results of `kMoments` from `shares`, which is [3, channels, shares]: the
/// count, the mean and the standard deviation of some of each channel's elements.
void merge_moments(const Tensor& shares, double eps, std::span<const Tensor> results);

/// For real values of any magnitude, and at any distance from zero. A GPU reads `x` once.
Moments moments(const Tensor& x, uint32_t axes, double eps);

}  // namespace numweft::nn
