#pragma once

// Reading and writing at positions that arrays give. A negative position counts from the end.
//
// One that is out of range is an IndexError. A write raises it at once, and writes nothing. On a
// GPU a read does not wait for the check: its result, and all that is computed from it, raise when
// they are read.

#include <optional>
#include <string>
#include <vector>

#include "numweft/tensor.h"

namespace numweft {

/// The shape of `indices` takes the place of `axis`. Unset, the array is flattened.
NUMWEFT_API Tensor take(const Tensor& x, const Tensor& indices, std::optional<int64_t> axis = {});

/// `indices` has the rank of `x`, and along the other axes the two broadcast.
NUMWEFT_API Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis = -1);

/// Writes in place. Where a position repeats, the last value wins.
NUMWEFT_API void put_along_axis(const Tensor& x, const Tensor& indices, const Operand& values,
                                int64_t axis);

struct ScatterReduceOptions {
  /// "sum", "prod", "mean", "max" or "min".
  std::string op = "sum";
  int64_t axis = 0;
};

/// A copy of `x` in which each element is combined with the values that `put_along_axis` would send
/// there. They are combined in a fixed order.
NUMWEFT_API Tensor scatter_reduce(const Tensor& x, const Tensor& indices, const Operand& values,
                                  const ScatterReduceOptions& options = {});

/// For each axis, the positions of the elements that are not zero. It waits for the device.
NUMWEFT_API std::vector<Tensor> nonzero(const Tensor& x);

}  // namespace numweft
