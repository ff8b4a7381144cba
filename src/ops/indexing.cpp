#include <algorithm>

#include "core/errors.h"
#include "core/shapes.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/views.h"

namespace numweft {
namespace {

void take_slice(Window& window, int axis, const Slice& slice) {
  if (slice.step == 0) fail<ValueError>("index: the step of a slice is 0");
  const int64_t size = window.shape[axis];
  const int64_t step = std::max(slice.step, -INT64_MAX);
  const bool forward = step > 0;
  const auto bound = [&](int64_t given) {
    const int64_t lowest = forward ? 0 : -1;
    return std::clamp(given < 0 ? given + size : given, lowest, lowest + size);
  };
  const int64_t start = slice.start ? bound(*slice.start) : forward ? 0 : size - 1;
  const int64_t stop = slice.stop ? bound(*slice.stop) : forward ? size : -1;
  const int64_t span = forward ? stop - start : start - stop;
  window.starts[axis] = start;
  window.steps[axis] = step;
  window.shape[axis] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
}

void take_position(Window& window, int axis, int64_t position) {
  const int64_t size = window.shape[axis];
  if (position < -size || position >= size) {
    fail<IndexError>("index: {} is out of range for axis {}, of size {}", position, axis, size);
  }
  window.starts[axis] = position < 0 ? position + size : position;
  window.shape[axis] = 1;
}

/// The axes that the ellipsis stands for, or that are left over at the end.
int unnamed_axes(const Tensor& x, std::span<const Index> subscript) {
  int64_t named = 0;
  int64_t ellipses = 0;
  for (const Index& index : subscript) {
    named += std::holds_alternative<int64_t>(index) || std::holds_alternative<Slice>(index) ? 1 : 0;
    ellipses += std::holds_alternative<Ellipsis>(index) ? 1 : 0;
  }
  if (ellipses > 1) fail<IndexError>("index: a subscript has at most one ellipsis");
  if (named > x.ndim()) {
    fail<IndexError>("index: {} indices are too many for shape {}", named, x.shape());
  }
  return x.ndim() - static_cast<int>(named);
}

}  // namespace

Tensor getitem(const Tensor& x, std::span<const Index> subscript) {
  const int unnamed = unnamed_axes(x, subscript);
  Window window(x.shape());
  Dims shape;
  int axis = 0;
  for (const Index& index : subscript) {
    if (const auto* position = std::get_if<int64_t>(&index)) {
      take_position(window, axis++, *position);
    } else if (const auto* slice = std::get_if<Slice>(&index)) {
      take_slice(window, axis, *slice);
      shape.push_back(window.shape[axis++]);
    } else if (std::holds_alternative<NewAxis>(index)) {
      shape.push_back(1);
    } else {
      for (int i = 0; i < unnamed; ++i) shape.push_back(window.shape[axis++]);
    }
  }
  while (axis < x.ndim()) shape.push_back(window.shape[axis++]);
  const Tensor view = view_window(x, window);
  return shape == window.shape ? view : reshape(view, shape);
}

void setitem(const Tensor& x, std::span<const Index> subscript, const Operand& value) {
  assign("setitem", getitem(x, subscript), value);
}

Tensor Tensor::operator[](std::initializer_list<Index> subscript) const {
  return getitem(*this, {subscript.begin(), subscript.size()});
}

}  // namespace numweft
