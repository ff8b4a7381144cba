#pragma once

// Integers of 32 and 64 bits, such as timestamps, are often far from 0 and near to each other. A
// float32 would round their spread away.

#include "numweft/reductions.h"
#include "ops/elementwise/mixed_numbers.h"

namespace numweft {

/// The dtype of a mean, a quantile or a distance. Floats keep theirs, integers of 32 and 64 bits
/// give float64 where the device holds it, and the others give the default float.
DType statistic_dtype(DType dtype, Device device);

struct ExactMean {
  /// The integer nearest to the mean, in the dtype of the elements.
  Tensor whole;
  /// The rest, from -0.5 to 0.5, in the statistic's dtype. It is NaN if there are no elements.
  Tensor fraction;
};

/// For integers, of which up to 2^31 go into a result. No sum is rounded, and none wraps.
ExactMean exact_mean(const Tensor& x, const ReduceOptions& options);

/// `a - b` for integers of one dtype, rounded once to the statistic's dtype.
Tensor exact_difference(const Tensor& a, const Tensor& b);

/// The floats to compute with, for a statistic that does not change if the elements along `axes`
/// are shifted together. Integers that those floats would round are centred first.
Tensor shifted_floats(const Tensor& x, const Axes& axes);

}  // namespace numweft
