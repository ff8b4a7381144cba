#pragma once

#include "numweft/tensor.h"

namespace numweft {

/// For each axis, `shape` elements from `starts` on, `steps` apart. All of them are in range.
struct Window {
  Dims starts;
  Dims steps;
  Dims shape;

  /// All of an array.
  explicit Window(const Dims& whole)
      : starts(Dims::filled(whole.size(), 0)), steps(Dims::filled(whole.size(), 1)), shape(whole) {}
};

Tensor view_window(const Tensor& x, const Window& window);
/// The elements from `start` up to `stop` along one axis, which are in range.
Tensor view_range(const Tensor& x, int axis, int64_t start, int64_t stop);

/// A view in which a step along a dimension is a step along each of some old axes: two for a
/// diagonal, and the same one for two dimensions of a sliding window.
struct Walk {
  Dims shape;
  /// For each dimension, a bit for each old axis.
  Dims axes;
  bool writable = false;
};

Tensor view_walk(const Tensor& x, const Walk& walk);

}  // namespace numweft
