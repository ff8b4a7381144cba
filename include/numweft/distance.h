#pragma once

#include <string>

#include "numweft/core/export.h"
#include "numweft/tensor.h"

namespace numweft::distance {

struct DistanceOptions {
  /// "euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine", "correlation",
  /// "hamming" or "jaccard".
  std::string metric = "euclidean";
  /// Minkowski's power.
  double p = 2;
};

/// The distance from each row of `xa` to each row of `xb`. It works from differences, so the
/// distances of nearby points are accurate.
NUMWEFT_API Tensor cdist(const Tensor& xa, const Tensor& xb, const DistanceOptions& options = {});
/// The distances between the rows of `x`: what `cdist(x, x)` has above its diagonal, as a vector.
NUMWEFT_API Tensor pdist(const Tensor& x, const DistanceOptions& options = {});
/// Converts a vector like that of `pdist` to the square matrix, or back. `checks` refuses a matrix
/// that is not symmetric, or whose diagonal is not all zeros.
NUMWEFT_API Tensor squareform(const Tensor& x, bool checks = true);

}  // namespace numweft::distance
