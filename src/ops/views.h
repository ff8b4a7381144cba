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

}  // namespace numweft
