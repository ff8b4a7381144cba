// Functions that only cut, join or repeat arrays. All are made of views, copies and gathers.

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "core/dtypes.h"
#include "core/transform.h"
#include "numweft/core/bindings.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "numweft/sorting.h"
#include "ops/copies.h"
#include "ops/index/index_operation.h"
#include "ops/shape/concat_operation.h"
#include "ops/shape/host_repeat.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

int64_t checked_product(std::string_view name, int64_t size, int64_t count) {
  if (count < 0) fail<ValueError>("{}: the count {} is negative", name, count);
  int64_t product = 0;
  if (__builtin_mul_overflow(size, count, &product))
    fail<ValueError>("{}: the result is too large", name);
  return product;
}

/// Makes `count` copies along an axis: of each element in turn (`repeat`) if `of_each`, and
/// otherwise of the whole axis (`tile`).
Tensor copies_along(std::string_view name, const Tensor& x, int axis, int64_t count, bool of_each) {
  Dims shape = x.shape();
  shape[axis] = checked_product(name, shape[axis], count);
  const Tensor widened = expand_dims(x, of_each ? axis + 1 : axis);
  Dims spread = widened.shape();
  spread[of_each ? axis + 1 : axis] = count;
  return broadcast_to(widened, spread).copy().reshape(shape);
}

}  // namespace

std::vector<Tensor> broadcast_arrays(const std::vector<Tensor>& arrays) {
  Dims shape;
  for (const Tensor& array : arrays) shape = broadcast_shapes(shape, array.shape());
  Tensors views;
  for (const Tensor& array : arrays)
    views.push_back(array.shape() == shape ? array : broadcast_to(array, shape));
  return views;
}

Tensor moveaxis(const Tensor& x, const Axes& source, const Axes& destination) {
  if (source.is_all() || destination.is_all() ||
      source.list().size() != destination.list().size()) {
    fail<ValueError>("moveaxis: {} and {} do not name as many axes", source.list(),
                     destination.list());
  }
  const Dims others = axes_last(x.ndim(), axis_mask("moveaxis", source, x.ndim()));
  const Dims free_places = axes_last(x.ndim(), axis_mask("moveaxis", destination, x.ndim()));
  Dims order = others;
  for (int i = 0; i < x.ndim(); ++i) order[static_cast<int>(free_places[i])] = others[i];
  for (int i = 0; i < source.list().size(); ++i) {
    order[normalize_axis("moveaxis", destination.list()[i], x.ndim())] = source.list()[i];
  }
  return permute_dims(x, order);
}

std::vector<Tensor> unstack(const Tensor& x, int64_t axis) {
  // As in NumPy, the elements of a vector are copies and not views of it. They are all views of one
  // copy, to save a kernel for each.
  const Tensor moved =
      moveaxis(x.ndim() == 1 ? x.copy() : x, normalize_axis("unstack", axis, x.ndim()), 0);
  Tensors parts;
  for (int64_t i = 0; i < moved.shape()[0]; ++i)
    parts.push_back(x.ndim() == 1 ? detail::as_element(moved[i]) : moved[i]);
  return parts;
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& indices, int64_t axis) {
  std::vector<Index> subscript(normalize_axis("split", axis, x.ndim()) + 1, Slice{});
  Tensors parts;
  for (size_t i = 0; i <= indices.size(); ++i) {
    subscript.back() =
        Slice{i > 0 ? indices[i - 1] : 0, i < indices.size() ? indices[i] : INT64_MAX};
    parts.push_back(getitem(x, subscript));
  }
  return parts;
}

std::vector<Tensor> array_split(const Tensor& x, int64_t sections, int64_t axis) {
  const int64_t size = x.shape()[normalize_axis("array_split", axis, x.ndim())];
  constexpr int64_t kMostEmptyParts = 1 << 20;
  if (sections < 1 || sections - size > kMostEmptyParts) {
    fail<ValueError>("array_split: cannot cut {} elements into {} parts", size, sections);
  }
  std::vector<int64_t> indices;
  for (int64_t i = 1; i < sections; ++i)
    indices.push_back(i * (size / sections) + std::min(i, size % sections));
  return split(x, indices, axis);
}

std::vector<Tensor> split(const Tensor& x, int64_t sections, int64_t axis) {
  const int64_t size = x.shape()[normalize_axis("split", axis, x.ndim())];
  if (sections < 1 || size % sections != 0) {
    fail<ValueError>("split: {} elements do not make {} equal parts; array_split allows that", size,
                     sections);
  }
  return array_split(x, sections, axis);
}

Tensor sliding_window_view(const Tensor& x, const Dims& window_shape, const Axes& axis) {
  constexpr std::string_view kName = "sliding_window_view";
  const Dims axes = axis.is_all() ? axes_last(x.ndim(), 0) : axis.list();
  if (axes.size() != window_shape.size())
    fail<ValueError>("{}: the window {} does not fit the axes {}", kName, window_shape, axes);
  Walk walk{x.shape(), {}};
  for (int d = 0; d < x.ndim(); ++d) walk.axes.push_back(int64_t{1} << d);
  for (int i = 0; i < axes.size(); ++i) {
    const int d = normalize_axis(kName, axes[i], x.ndim());
    if (window_shape[i] < 1 || window_shape[i] > walk.shape[d]) {
      fail<ValueError>("{}: the window {} does not fit shape {}", kName, window_shape, x.shape());
    }
    walk.shape[d] -= window_shape[i] - 1;
    walk.shape.push_back(window_shape[i]);
    walk.axes.push_back(int64_t{1} << d);
  }
  check_shape(kName, walk.shape, x.dtype());
  return view_walk(x, walk);
}

Tensor concat(const std::vector<Tensor>& arrays, std::optional<int64_t> axis) {
  if (arrays.empty()) fail<ValueError>("concat: needs at least one array");
  Tensors parts;
  for (const Tensor& array : arrays) parts.push_back(axis ? array : array.reshape({-1}));
  const int d = normalize_axis("concat", axis.value_or(0), parts[0].ndim());
  Dims shape = parts[0].shape();
  DType dtype = parts[0].dtype();
  int64_t length = 0;
  for (const Tensor& part : parts) {
    if (part.ndim() == shape.size()) shape[d] = part.shape()[d];
    if (part.shape() != shape || __builtin_add_overflow(length, shape[d], &length)) {
      fail<ValueError>("concat: shapes {} and {} do not fit along axis {}", parts[0].shape(),
                       part.shape(), d);
    }
    dtype = promote("concat", dtype, part.dtype());
  }
  shape[d] = length;
  return apply_concat(parts, d, dtype);
}

Tensor stack(const std::vector<Tensor>& arrays, int64_t axis) {
  Tensors parts;
  for (const Tensor& array : arrays) {
    if (array.shape() != arrays[0].shape())
      fail<ValueError>("stack: the shapes {} and {} differ", arrays[0].shape(), array.shape());
    parts.push_back(expand_dims(array, normalize_axis("stack", axis, array.ndim() + 1)));
  }
  return concat(parts, axis);
}

Tensor repeat(const Tensor& x, const Operand& repeats, std::optional<int64_t> axis) {
  const Tensor source = axis ? x : x.reshape({-1});
  const int d = normalize_axis("repeat", axis.value_or(0), source.ndim());
  const Tensor* counts = repeats.tensor();
  if (counts != nullptr ? !is_integer(counts->dtype())
                        : repeats.scalar().kind() != Scalar::Kind::kInteger) {
    fail<TypeError>("repeat: the counts must be integers");
  }
  if (counts == nullptr) {
    return copies_along("repeat", source, d,
                        static_cast<int64_t>(encode("repeat", repeats.scalar(), int64).words[0]),
                        true);
  }
  require_readable("repeat", *counts, "give one count, as a number");
  const int64_t size = source.shape()[d];
  if (!broadcasts_to(counts->shape(), {size}))
    fail<ValueError>("repeat: counts of shape {} do not fit {} elements", counts->shape(), size);
  if (size == 0) return source.copy();
  const Tensor each = broadcast_to(astype(*counts, int64, {.copy = false}), {size});
  checked_product("repeat", 1, min(each).item<int64_t>());
  checked_product("repeat", size, max(each).item<int64_t>());
  const Tensor ends = cumulative_sum(each);
  if (const std::optional<Tensor> repeated = d == 0 ? repeat_on_host(source, ends) : std::nullopt)
    return *repeated;
  const Tensor origins =
      searchsorted(ends, arange(ends[-1].item<int64_t>(), {int64, x.device()}), {.side = "right"});
  return gather("repeat", source, Selection::taking(source, origins, d, Bounds::kTrusted));
}

Tensor roll(const Tensor& x, const Dims& shift, const Axes& axis) {
  if (axis.is_all()) return roll(x.reshape({-1}), shift, 0).reshape(x.shape());
  Dims count{shift.size()};
  if (!broadcast_into(count, {axis.list().size()}))
    fail<ValueError>("roll: the shifts {} do not fit the axes {}", shift, axis.list());
  Tensor result = count[0] == 0 ? x.copy() : x;
  for (int i = 0; i < count[0]; ++i) {
    const int d = normalize_axis("roll", axis.list()[i % axis.list().size()], x.ndim());
    const int64_t size = x.shape()[d];
    const int64_t cut = size == 0 ? 0 : (size - shift[i % shift.size()] % size) % size;
    result = concat({view_range(result, d, cut, size), view_range(result, d, 0, cut)}, d);
  }
  return result;
}

Tensor tile(const Tensor& x, const Dims& repetitions) {
  Tensor result = x.copy();
  while (result.ndim() < repetitions.size()) result = expand_dims(result, 0);
  for (int i = 1; i <= repetitions.size(); ++i) {
    const int64_t count = repetitions[repetitions.size() - i];
    if (count != 1) result = copies_along("tile", result, result.ndim() - i, count, false);
  }
  return result;
}

}  // namespace numweft
