// The functions that give another layout to the same elements.

#include "ops/shape/views.h"

#include <utility>

#include "base/errors.h"
#include "core/storage.h"
#include "numweft/manipulation.h"

namespace numweft {
namespace {

Tensor reshaped(const Tensor& x, const Dims& shape) {
  const Layout& layout = x.internal().layout;
  const std::optional<Dims> strides = reshaped_strides(layout.shape, layout.strides, shape);
  if (!strides) {
    fail<ValueError>("reshape: shape {} with strides {} cannot become {} without a copy",
                     layout.shape, layout.strides, shape);
  }
  return raw_view(x, {shape, *strides, layout.offset});
}

Tensor reordered(const Tensor& x, const Dims& order) {
  const Layout& layout = x.internal().layout;
  return raw_view(x,
                  {permuted(layout.shape, order), permuted(layout.strides, order), layout.offset});
}

Dims resolve_shape(const Tensor& x, const Dims& given) {
  Dims shape = given;
  int64_t* unknown = nullptr;
  for (int64_t& size : shape) {
    if (size != -1) continue;
    if (unknown != nullptr) fail<ValueError>("reshape: only one size in {} may be -1", given);
    unknown = &size;
    size = 1;
  }
  check_shape("reshape", shape, x.dtype());
  const int64_t known = element_count(shape);
  if (unknown != nullptr && known != 0) *unknown = x.size() / known;
  if (element_count(shape) != x.size() || (unknown != nullptr && known == 0)) {
    fail<ValueError>("reshape: an array of shape {} cannot become {}", x.shape(), given);
  }
  return shape;
}

}  // namespace

Tensor view_window(const Tensor& x, const Window& window) {
  Layout result = x.internal().layout;
  result.shape = window.shape;
  for (int d = 0; d < window.shape.size(); ++d) {
    // The start of an empty window, and the step of a single element, may be out of range, so they
    // are not used.
    if (window.shape[d] > 0) result.offset += window.starts[d] * result.strides[d];
    if (window.shape[d] > 1) result.strides[d] *= window.steps[d];
  }
  return raw_view(x, result);
}

Tensor view_walk(const Tensor& x, const Walk& walk) {
  const Layout& layout = x.internal().layout;
  Layout result{walk.shape, {}, layout.offset};
  for (const int64_t axes : walk.axes) {
    result.strides.push_back(0);
    for (int d = 0; d < layout.shape.size(); ++d)
      result.strides.back() += has_axis(axes, d) ? layout.strides[d] : 0;
  }
  return raw_view(x, result, walk.writable);
}

Tensor view_range(const Tensor& x, int axis, int64_t start, int64_t stop) {
  Window window(x.shape());
  window.starts[axis] = start;
  window.shape[axis] = stop - start;
  return view_window(x, window);
}

Tensor reshape(const Tensor& x, const Dims& shape, const CopyOptions& options) {
  const Dims target = resolve_shape(x, shape);
  const bool copies =
      options.copy ? *options.copy : !reshaped_strides(x.shape(), x.strides(), target);
  return reshaped(copies ? x.copy() : x, target);
}

Tensor permute_dims(const Tensor& x, const Dims& axes) {
  if (axes.size() != x.ndim()) {
    fail<ValueError>("permute_dims: {} does not name each of {} axes", axes, x.ndim());
  }
  axis_mask("permute_dims", axes, x.ndim());
  Dims order;
  for (const int64_t axis : axes) order.push_back(normalize_axis("permute_dims", axis, x.ndim()));
  return reordered(x, order);
}

Tensor swapaxes(const Tensor& x, int64_t axis1, int64_t axis2) {
  Dims order;
  for (int d = 0; d < x.ndim(); ++d) order.push_back(d);
  std::swap(order[normalize_axis("swapaxes", axis1, x.ndim())],
            order[normalize_axis("swapaxes", axis2, x.ndim())]);
  return reordered(x, order);
}

Tensor matrix_transpose(const Tensor& x) {
  if (x.ndim() < 2) {
    fail<ValueError>("matrix_transpose: needs two or more dimensions, not shape {}", x.shape());
  }
  return swapaxes(x, -2, -1);
}

Tensor expand_dims(const Tensor& x, const Axes& axis) {
  if (axis.is_all()) fail<ValueError>("expand_dims: needs an axis");
  const int ndim = x.ndim() + axis.list().size();
  const uint32_t added = axis_mask("expand_dims", axis, ndim);
  Dims shape = x.shape();
  for (int d = 0; d < ndim; ++d) {
    if (has_axis(added, d)) shape.insert(d, 1);
  }
  return reshaped(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axis) {
  const uint32_t named = axis_mask("squeeze", axis, x.ndim());
  Dims shape;
  for (int d = 0; d < x.ndim(); ++d) {
    if (has_axis(named, d) && x.shape()[d] == 1) continue;
    if (has_axis(named, d) && !axis.is_all()) {
      fail<ValueError>("squeeze: axis {} of shape {} does not have size 1", d, x.shape());
    }
    shape.push_back(x.shape()[d]);
  }
  return reshaped(x, shape);
}

Tensor flip(const Tensor& x, const Axes& axis) {
  const uint32_t flipped = axis_mask("flip", axis, x.ndim());
  Window window(x.shape());
  for (int d = 0; d < x.ndim(); ++d) {
    if (!has_axis(flipped, d)) continue;
    window.starts[d] = x.shape()[d] - 1;
    window.steps[d] = -1;
  }
  return view_window(x, window);
}

Tensor broadcast_to(const Tensor& x, const Dims& shape) {
  check_shape("broadcast_to", shape, x.dtype());
  if (!broadcasts_to(x.shape(), shape)) {
    fail<ValueError>("broadcast_to: {} does not broadcast to {}", x.shape(), shape);
  }
  const Layout& layout = x.internal().layout;
  return raw_view(x, {shape, broadcast_strides(layout.shape, layout.strides, shape), layout.offset},
                  /*writable=*/false);
}

Tensor Tensor::T() const {
  if (ndim() != 2) {
    fail<ValueError>("T: is for matrices, not shape {}; use mT or permute_dims", shape());
  }
  return mT();
}

Tensor Tensor::mT() const { return matrix_transpose(*this); }
Tensor Tensor::reshape(const Dims& shape) const { return numweft::reshape(*this, shape); }

}  // namespace numweft
