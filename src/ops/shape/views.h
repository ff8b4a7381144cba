#pragma once

#include "numweft/tensor.h"

namespace numweft {

/// A strided slice: for each axis, `shape` elements from `starts` on, `steps` apart. All of them
/// are in range.
struct Window {
  Dims starts;
  Dims steps;
  Dims shape;

  /// The window that covers all of an array of shape `whole`.
  explicit Window(const Dims& whole)
      : starts(Dims::filled(whole.size(), 0)), steps(Dims::filled(whole.size(), 1)), shape(whole) {}
};

Tensor view_window(const Tensor& x, const Window& window);
/// The elements from `start` up to `stop` along one axis, which are in range.
Tensor view_range(const Tensor& x, int axis, int64_t start, int64_t stop);

/// Describes a view in which each dimension's stride is the sum of the strides of some of the
/// array's axes. A diagonal sums two axes, and a sliding window uses one axis for two dimensions.
struct Walk {
  Dims shape;
  /// For each dimension of the view, a bit mask of the array's axes that it steps along.
  Dims axes;
  bool writable = false;
};

Tensor view_walk(const Tensor& x, const Walk& walk);

}  // namespace numweft
