#pragma once

#include <optional>

#include "numweft/tensor.h"

namespace numweft {

struct ReduceOptions {
  Axes axis{};
  bool keepdims = false;
};

struct SumOptions {
  Axes axis{};
  /// The elements are cast to it first. Unset, integers and bools widen to 64 bits.
  std::optional<DType> dtype{};
  bool keepdims = false;
};

// Narrow floats accumulate in float32. The order is a tree that depends on the shape, the strides
// and the device alone, so one input always gives the same bits.
NUMWEFT_API Tensor sum(const Tensor& x, const SumOptions& options = {});
NUMWEFT_API Tensor prod(const Tensor& x, const SumOptions& options = {});
NUMWEFT_API Tensor mean(const Tensor& x, const ReduceOptions& options = {});

// NaN wins. Reducing over an empty axis is a ValueError.
NUMWEFT_API Tensor max(const Tensor& x, const ReduceOptions& options = {});
NUMWEFT_API Tensor min(const Tensor& x, const ReduceOptions& options = {});

NUMWEFT_API Tensor all(const Tensor& x, const ReduceOptions& options = {});
NUMWEFT_API Tensor any(const Tensor& x, const ReduceOptions& options = {});

NUMWEFT_API Tensor count_nonzero(const Tensor& x, const ReduceOptions& options = {});

struct VarianceOptions {
  Axes axis{};
  /// The sum of squares is divided by the number of elements less this.
  double correction = 0;
  bool keepdims = false;
};

// `std_` is the standard deviation: C++ has taken the plain name.
NUMWEFT_API Tensor var(const Tensor& x, const VarianceOptions& options = {});
NUMWEFT_API Tensor std_(const Tensor& x, const VarianceOptions& options = {});

struct ArgOptions {
  /// Unset, positions count in the flattened array.
  std::optional<int64_t> axis{};
  bool keepdims = false;
};

// These give the position of the first of equal extrema, or of the first NaN if there is one.
NUMWEFT_API Tensor argmax(const Tensor& x, const ArgOptions& options = {});
NUMWEFT_API Tensor argmin(const Tensor& x, const ArgOptions& options = {});

struct CumulativeOptions {
  /// Only a vector may leave it unset.
  std::optional<int64_t> axis{};
  std::optional<DType> dtype{};
  /// Whether the result starts with the identity: 0 for a sum, and 1 for a product.
  bool include_initial = false;
};

NUMWEFT_API Tensor cumulative_sum(const Tensor& x, const CumulativeOptions& options = {});
NUMWEFT_API Tensor cumulative_prod(const Tensor& x, const CumulativeOptions& options = {});

struct DiffOptions {
  int64_t axis = -1;
  int64_t n = 1;
  std::optional<Tensor> prepend{};
  std::optional<Tensor> append{};
};

/// The differences of neighbours, taken `n` times.
NUMWEFT_API Tensor diff(const Tensor& x, const DiffOptions& options = {});

}  // namespace numweft
