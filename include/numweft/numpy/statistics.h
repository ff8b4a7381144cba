#pragma once

// NumPy's weighted means, its reductions that leave NaN out, and its histograms of several axes.

#include <string>
#include <utility>
#include <vector>

#include "numweft/statistics.h"

namespace numweft {

/// The largest element less the smallest.
NUMWEFT_API Tensor ptp(const Tensor& x, const ReduceOptions& options = {});

/// The weighted mean, and the sum of the weights. These have the shape of `x`, or of the axes that
/// are reduced. If they sum to 0, that is a ValueError.
NUMWEFT_API std::pair<Tensor, Tensor> average(const Tensor& x, const Tensor& weights,
                                              const ReduceOptions& options = {});

// These count NaN as 1 in a product, and as 0 in a sum.
NUMWEFT_API Tensor nanprod(const Tensor& x, const SumOptions& options = {});
NUMWEFT_API Tensor nancumsum(const Tensor& x, const CumulativeOptions& options = {});
NUMWEFT_API Tensor nancumprod(const Tensor& x, const CumulativeOptions& options = {});

// NumPy's `maximum.accumulate` and `minimum.accumulate`. NaN wins.
NUMWEFT_API Tensor running_maximum(const Tensor& x, int64_t axis = 0);
NUMWEFT_API Tensor running_minimum(const Tensor& x, int64_t axis = 0);

// Where all is NaN, that is a ValueError.
NUMWEFT_API Tensor nanargmax(const Tensor& x, const ArgOptions& options = {});
NUMWEFT_API Tensor nanargmin(const Tensor& x, const ArgOptions& options = {});

// Where too few numbers are left, these give NaN.
NUMWEFT_API Tensor nanvar(const Tensor& x, const VarianceOptions& options = {});
NUMWEFT_API Tensor nanstd(const Tensor& x, const VarianceOptions& options = {});
NUMWEFT_API Tensor nanmedian(const Tensor& x, const ReduceOptions& options = {});
/// The first axis of the result runs along `q`.
NUMWEFT_API Tensor nanquantile(const Tensor& x, const std::vector<double>& q,
                               const QuantileOptions& options = {});
NUMWEFT_API Tensor nanpercentile(const Tensor& x, const std::vector<double>& q,
                                 const QuantileOptions& options = {});

/// The bin of each element. `bins` holds edges that rise or fall, and a bin holds its left edge,
/// or with `right` its right one.
NUMWEFT_API Tensor digitize(const Tensor& x, const Tensor& bins, bool right = false);

/// The edges that `histogram` would use.
NUMWEFT_API Tensor histogram_bin_edges(const Tensor& a, const HistogramOptions& options = {});
/// How many equal bins a rule chooses: "auto", "fd", "doane", "scott", "rice", "sturges" or
/// "sqrt". It waits for the device.
NUMWEFT_API int64_t histogram_bin_count(const Tensor& a, const std::string& rule,
                                        const std::optional<std::pair<double, double>>& range = {});

struct HistogramddOptions {
  /// The `bins` and the `range` of each coordinate. If there are none, each has the defaults.
  std::vector<HistogramOptions> axes{};
  bool density = false;
  std::optional<Tensor> weights{};
};
struct HistogramddResult {
  /// Floats, as in NumPy.
  Tensor hist;
  Tensors edges;
};
/// `coordinates` has a vector for each axis of the histogram.
NUMWEFT_API HistogramddResult histogramdd(const Tensors& coordinates,
                                          const HistogramddOptions& options = {});

}  // namespace numweft
