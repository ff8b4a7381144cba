#include "core/shapes.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"

namespace numweft {

void detail::throw_too_many_dimensions(int limit) {
  fail<ValueError>("an array has at most {} dimensions", limit);
}

std::string to_string(const Dims& dims) {
  std::string text = "(";
  for (int d = 0; d < dims.size(); ++d) text += (d > 0 ? ", " : "") + std::to_string(dims[d]);
  return text + (dims.size() == 1 ? ",)" : ")");
}

void check_shape(std::string_view operation, const Dims& shape, DType dtype) {
  int64_t bytes = itemsize(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail<ValueError>("{}: the shape {} has a negative size", operation, shape);
    // An empty array has strides too, and they are products of its other sizes.
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      fail<ValueError>("{}: an array of shape {} and dtype {} is too large", operation, shape,
                       dtype);
    }
  }
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

bool broadcast_into(Dims& shape, const Dims& other) {
  while (shape.size() < other.size()) shape.insert(0, 1);
  const int skipped = shape.size() - other.size();
  for (int d = 0; d < other.size(); ++d) {
    int64_t& size = shape[skipped + d];
    if (size == 1) size = other[d];
    if (other[d] != size && other[d] != 1) return false;
  }
  return true;
}

bool broadcasts_to(const Dims& shape, const Dims& target) {
  Dims widened = target;
  return broadcast_into(widened, shape) && widened == target;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = a;
  if (!broadcast_into(shape, b)) {
    fail<ValueError>("broadcast_shapes: {} and {} could not be broadcast together", a, b);
  }
  return shape;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  Dims result = Dims::filled(target.size() - shape.size(), 0);
  for (int d = 0; d < shape.size(); ++d) result.push_back(shape[d] == 1 ? 0 : strides[d]);
  return result;
}

std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  Dims result = contiguous_strides(target);
  if (element_count(shape) == 0) return result;
  // Work from the last dimension. Each new dimension must be split off a run of old dimensions
  // whose elements are evenly spaced in memory.
  int old = shape.size() - 1;
  int64_t run_length = 1;
  int64_t run_stride = 1;
  for (int d = target.size() - 1; d >= 0; --d) {
    for (; run_length % target[d] != 0; --old) {
      if (shape[old] == 1) continue;
      if (run_length == 1) run_stride = strides[old];
      if (strides[old] != run_length * run_stride) return std::nullopt;
      run_length *= shape[old];
    }
    result[d] = run_stride;
    run_stride *= target[d];
    run_length /= target[d];
  }
  return result;
}

Extent extent_of(const Dims& shape, const Dims& strides) {
  Extent extent;
  for (int d = 0; d < shape.size(); ++d) {
    const int64_t reach = std::max<int64_t>(shape[d] - 1, 0) * strides[d];
    (reach < 0 ? extent.lowest : extent.highest) += reach;
  }
  return extent;
}

bool may_overlap_itself(const Dims& shape, const Dims& strides) {
  Dims order;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 0) return false;
    if (shape[d] > 1) order.push_back(d);
  }
  const auto step = [&](int64_t d) { return std::abs(strides[static_cast<int>(d)]); };
  std::ranges::sort(order, {}, step);
  int64_t reach = 0;
  for (const int64_t d : order) {
    if (step(d) <= reach) return true;
    reach += (shape[static_cast<int>(d)] - 1) * step(d);
  }
  return false;
}

Dims axes_last(int ndim, uint32_t mask) {
  Dims order;
  for (const bool named : {false, true}) {
    for (int d = 0; d < ndim; ++d) {
      if (has_axis(mask, d) == named) order.push_back(d);
    }
  }
  return order;
}

Dims permuted(const Dims& dims, const Dims& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(dims[static_cast<int>(axis)]);
  return result;
}

Dims inverse_of(const Dims& order) {
  Dims inverse = order;
  for (int d = 0; d < order.size(); ++d) inverse[static_cast<int>(order[d])] = d;
  return inverse;
}

int normalize_axis(std::string_view operation, int64_t axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    fail<IndexError>("{}: axis {} is out of range for {} dimensions", operation, axis, ndim);
  }
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

uint32_t axis_mask(std::string_view operation, const Axes& axes, int ndim) {
  if (ndim > kMaxDimensions) detail::throw_too_many_dimensions(kMaxDimensions);
  if (axes.is_all()) return static_cast<uint32_t>((uint64_t{1} << ndim) - 1);
  uint32_t mask = 0;
  for (const int64_t given : axes.list()) {
    const int axis = normalize_axis(operation, given, ndim);
    if (has_axis(mask, axis)) {
      fail<ValueError>("{}: axis {} is named twice in {}", operation, axis, axes.list());
    }
    mask |= 1U << axis;
  }
  return mask;
}

}  // namespace numweft
