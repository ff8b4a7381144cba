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

/// From each row of `xa` to each of `xb`. It works from differences, so near points keep their
/// digits.
NUMWEFT_API Tensor cdist(const Tensor& xa, const Tensor& xb, const DistanceOptions& options = {});
/// Between the rows: what `cdist` has above its diagonal, as a vector.
NUMWEFT_API Tensor pdist(const Tensor& x, const DistanceOptions& options = {});
/// From such a vector to the matrix, or back. `checks` refuses a matrix that is not symmetric, or
/// has more than zeros on its diagonal.
NUMWEFT_API Tensor squareform(const Tensor& x, bool checks = true);

}  // namespace numweft::distance
