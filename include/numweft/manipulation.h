#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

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
NUMWEFT_API std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& arrays);
NUMWEFT_API Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination);
NUMWEFT_API std::vector<Tensor> unstack(const Tensor& x, int64_t axis = 0);
/// Into equal parts, or at these positions.
NUMWEFT_API std::vector<Tensor> split(const Tensor& x, int64_t sections, int64_t axis = 0);
NUMWEFT_API std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& indices,
                                      int64_t axis = 0);
/// This overload makes `{2}` a list of positions. Without it, that would mean two parts.
inline std::vector<Tensor> split(const Tensor& x, std::initializer_list<int64_t> indices,
                                 int64_t axis = 0) {
  return split(x, std::vector(indices), axis);
}
/// Where the parts cannot be equal, the first ones are longer.
NUMWEFT_API std::vector<Tensor> array_split(const Tensor& x, int64_t sections, int64_t axis = 0);
/// A read-only view with one more axis for each window, at the end.
NUMWEFT_API Tensor sliding_window_view(const Tensor& x, const Dims& window_shape,
                                       const Axes& axis = {});

// These copy. Where an axis is unset, they work on the flattened array.
NUMWEFT_API Tensor concat(const std::vector<Tensor>& arrays, std::optional<int64_t> axis = 0);
NUMWEFT_API Tensor stack(const std::vector<Tensor>& arrays, int64_t axis = 0);
/// `repeats` is one count, or one for each element along the axis. An array waits for the device.
NUMWEFT_API Tensor repeat(const Tensor& x, const Operand& repeats,
                          std::optional<int64_t> axis = {});
NUMWEFT_API Tensor roll(const Tensor& x, const Dims& shift, const Axes& axis = {});
NUMWEFT_API Tensor tile(const Tensor& x, const Dims& repetitions);

struct PadOptions {
  /// "constant", "edge", "reflect", "symmetric" or "wrap".
  std::string mode = "constant";
  Scalar constant_values = 0;
};

/// `pad_width` is what goes before and after: one pair for all axes, or one for each.
NUMWEFT_API Tensor pad(const Tensor& x, const std::vector<std::pair<int64_t, int64_t>>& pad_width,
                       const PadOptions& options = {});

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
