#pragma once

#include <optional>
#include <span>

#include "numweft/tensor.h"

namespace numweft {

struct CopyOptions {
  /// True always copies, false refuses to, and unset copies only if it must.
  std::optional<bool> copy{};
};

/// A view if the strides allow one. One size may be -1, for whatever is left.
NUMWEFT_API Tensor reshape(const Tensor& x, const Dims& shape, const CopyOptions& options = {});

// These return views.
NUMWEFT_API Tensor permute_dims(const Tensor& x, const Dims& axes);
NUMWEFT_API Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2);
NUMWEFT_API Tensor matrix_transpose(const Tensor& x);
NUMWEFT_API Tensor expand_dims(const Tensor& x, const Axes& axis);
NUMWEFT_API Tensor squeeze(const Tensor& x, const Axes& axis);
NUMWEFT_API Tensor flip(const Tensor& x, const Axes& axis = {});
/// The view cannot be written to.
NUMWEFT_API Tensor broadcast_to(const Tensor& x, const Dims& shape);
/// `x[subscript]`, for a subscript that is put together at run time.
NUMWEFT_API Tensor getitem(const Tensor& x, std::span<const Index> subscript);

/// `x[subscript] = value`. The value is broadcast and cast.
NUMWEFT_API void setitem(const Tensor& x, std::span<const Index> subscript, const Operand& value);

/// Broadcasts `source` into `destination`, which may overlap it or be on another device. A cast
/// to a lower kind, such as float to integer, is a TypeError.
NUMWEFT_API void copyto(const Tensor& destination, const Operand& source);

/// `x` if it is contiguous, and otherwise a copy that is.
NUMWEFT_API Tensor ascontiguousarray(const Tensor& x);

struct AsTypeOptions {
  /// False returns `x` itself if nothing has to change.
  bool copy = true;
  std::optional<Device> device{};
};

/// Floats round to the nearest, integers wrap, and a float that an integer dtype cannot hold
/// gives its nearest end, or 0 for NaN. Complex to real is a TypeError.
NUMWEFT_API Tensor astype(const Tensor& x, DType dtype, const AsTypeOptions& options = {});

}  // namespace numweft
