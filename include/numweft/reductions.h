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

}  // namespace numweft
