#pragma once

// Statistics of integers that do not lose digits. Integers of 32 and 64 bits, such as timestamps,
// are often far from 0 and close to each other, and a float32 would round their spread away.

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

/// The mean of integers, with up to 2^31 elements for each result. No sum is rounded, and none
/// wraps.
ExactMean exact_mean(const Tensor& x, const ReduceOptions& options);

/// `a - b` for integers of one dtype, rounded once to the statistic's dtype.
Tensor exact_difference(const Tensor& a, const Tensor& b);

/// Converts `x` to floats for a shift-invariant statistic along `axes`, such as a variance.
/// Integers that the conversion would round have their mean subtracted first.
Tensor shifted_floats(const Tensor& x, const Axes& axes);

}  // namespace numweft
