// Gathers and scatters, and the operators whose shapes depend on values.

#include "numweft/numpy/positions.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

Results gather(const Context& c) {
  const Tensor x = c[0];
  const int axis = axis_of(x, c.integer("axis", 0));
  if (!c.value(1).is_known() || c.outline(1).ndim() > 0) return take(x, c[1], axis);
  // One known position is a view.
  const int64_t position = c.read_integer(1);
  if (position < -x.shape()[axis] || position >= x.shape()[axis])
    fail<IndexError>("index {} is out of range for axis {} of shape {}", position, axis, x.shape());
  return squeeze(sliced(sliced(x, axis, position, {}), axis, 0, 1), axis);
}

/// The part of `x` that `indices` covers along all other axes than `axis`.
Tensor covered_by(Tensor x, const Tensor& indices, int axis) {
  require(indices.ndim() == x.ndim(), "the indices must have as many axes as the data");
  for (int d = 0; d < x.ndim(); ++d) {
    if (d != axis) x = sliced(x, d, 0, indices.shape()[d]);
  }
  return x;
}

Results gather_elements(const Context& c) {
  const int axis = axis_of(c[0], c.integer("axis", 0));
  return take_along_axis(covered_by(c[0], c[1], axis), c[1], axis);
}

/// The subscript that the tuples along the last axis of `indices` make, after `batch_axes` axes
/// that the indices share with the data.
std::vector<Index> subscript_of(const Context& c, const Tensor& indices, int batch_axes) {
  require(extent(indices, -1) > 0 && extent(indices, -1) <= kMaxDimensions,
          "each tuple of indices must fit the axes of the data");
  std::vector<Index> subscript;
  for (int d = 0; d < batch_axes; ++d)
    subscript.emplace_back(along(iota(c, indices.shape()[d]), d, indices.ndim() - 1));
  for (const Tensor& positions : unstack(indices, -1)) subscript.emplace_back(positions);
  return subscript;
}

Results gather_nd(const Context& c) {
  const Tensor indices = c.ranked(1, 1);
  const int64_t batch_axes = c.integer("batch_dims", 0);
  require(batch_axes >= 0 && batch_axes < indices.ndim(), "batch_dims is out of range");
  return getitem(c[0], subscript_of(c, indices, static_cast<int>(batch_axes)));
}

int reduction_of(const Context& c) {
  return c.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Tensor combined(const Context& c, const Tensor& x, const Tensor& indices, const Tensor& updates,
                int axis) {
  constexpr std::array kOps{"", "sum", "prod", "max", "min", "mean"};
  const std::string op = kOps[reduction_of(c)];
  if (op != "mean" || is_floating(x.dtype()))
    return scatter_reduce(x, indices, updates, {op, axis});
  const DType wide = total_dtype(x.dtype());
  const Tensor sums =
      scatter_reduce(converted(x, wide), indices, converted(updates, wide), {"sum", axis});
  const Tensor counts = scatter_reduce(ones_like(sums), indices, 1, {"sum", axis});
  return converted(floor_divide(sums, counts), x.dtype());
}

Results scatter_elements(const Context& c) {
  const int axis = axis_of(c[0], c.integer("axis", 0));
  const Tensor result = c[0].copy();
  const Tensor part = covered_by(result, c[1], axis);
  reduction_of(c) == 0 ? put_along_axis(part, c[1], c[2], axis)
                       : copyto(part, combined(c, covered_by(c[0], c[1], axis), c[1], c[2], axis));
  return result;
}

Results scatter_nd(const Context& c) {
  const Tensor x = c[0];
  const std::vector<Index> subscript = subscript_of(c, c.ranked(1, 1), 0);
  const auto depth = static_cast<int>(subscript.size());
  require(depth <= x.ndim(), "each tuple of indices must fit the axes of the data");
  if (reduction_of(c) == 0) {
    const Tensor result = x.copy();
    setitem(result, subscript, c[2]);
    return result;
  }
  const int64_t rows = extents(x, 0, depth);
  const int64_t width = extents(x, depth, x.ndim());
  const Tensor places = getitem(iota(c, rows).reshape(x.shape().slice(0, depth)), subscript);
  const Dims shape{places.size(), width};
  return combined(c, x.reshape({rows, width}), broadcast_to(places.reshape({shape[0], 1}), shape),
                  c[2].reshape(shape), 0)
      .reshape(x.shape());
}

Results tensor_scatter(const Context& c) {
  const Tensor cache = c.ranked(0, 2).copy();
  const int axis = axis_of(cache, c.integer("axis", -2));
  Tensor places = along(iota(c, extent(c[1], axis)), axis, cache.ndim());
  if (c.has(2)) places = places + along(c[2], 0, cache.ndim());
  if (c.choice("mode", {"linear", "circular"}) == 1) places = places % cache.shape()[axis];
  put_along_axis(cache, broadcast_to(places, c[1].shape()), c[1], axis);
  return cache;
}

Results compress(const Context& c) {
  c.require_values();
  const std::optional<int64_t> axis =
      c.has_attribute("axis") ? std::optional(c.integer("axis")) : std::nullopt;
  return take(c[0], nonzero(c.ranked(1, 1, 1))[0], axis);
}

Results non_zero(const Context& c) {
  c.require_values();
  if (c[0].ndim() > 0) return stack(nonzero(c[0]));
  return zeros({0, nonzero(c[0].reshape({1}))[0].size()}, c.of(int64));
}

Results distinct(const Context& c) {
  c.require_values();
  UniqueOptions options{true, true, true};
  if (c.has_attribute("axis")) options.axis = c.integer("axis");
  const auto [values, first, inverse, counts] = unique(c[0], options);
  if (c.flag("sorted", true))
    return Tensors{values, first, inverse.reshape({inverse.size()}), counts};
  const Tensor order = argsort(first);
  return Tensors{take(values, order, options.axis), take(first, order),
                 take(argsort(order), inverse.reshape({inverse.size()})), take(counts, order)};
}

/// Each round takes the best box that is left in every image and class at once.
Results non_max_suppression(const Context& c) {
  c.require_values();
  const Tensor boxes = c.ranked(0, 3, 3);
  const Tensor scores = c.ranked(1, 3, 3);
  require(boxes.shape()[2] == 4 && boxes.shape()[1] == scores.shape()[2],
          "boxes must be [batch, boxes, 4], and scores [batch, classes, boxes]");
  const int64_t most = c.has(2) ? std::min(c.read_integer(2), boxes.shape()[1]) : 0;
  const double threshold = c.has(3) ? c.read_real(3) : 0;
  const Tensor first = expand_dims(sliced(boxes, 2, 0, 2), 1);
  const Tensor second = expand_dims(sliced(boxes, 2, 2, 4), 1);
  const bool is_centred = c.flag("center_point_box");
  const Tensor low = is_centred ? first - second / 2 : minimum(first, second);
  const Tensor high = is_centred ? first + second / 2 : maximum(first, second);
  const Tensor areas = (high - low).prod(-1);
  const Tensor places = iota(c, boxes.shape()[1]);
  Tensor left = c.has(4) ? scores > c[4].reshape({}) : ones_like(scores, {bool_});
  Tensors picks{zeros(collapsed(scores.shape(), 0b100), c.of(int64)) - 1};
  for (int64_t round = 0; round < most && any(left).item<bool>(); ++round) {
    const Tensor best =
        argmax(where(left, maximum(scores, finfo(scores.dtype()).min), -INFINITY), {-1, true});
    picks.push_back(where(any(left, {-1, true}), best, -1));
    const auto of_best = [&](const Tensor& corners) {
      return take_along_axis(corners, expand_dims(best, -1), 2);
    };
    const Tensor shared =
        maximum(minimum(high, of_best(high)) - maximum(low, of_best(low)), 0).prod(-1);
    const Tensor overlap = shared / (areas + take_along_axis(areas, best, 2) - shared);
    left = left & ~(overlap > threshold) & (places != best);
  }
  const Tensor picked = concat(picks, 2);
  const Tensors found = nonzero(picked >= 0);
  return stack({found[0], found[1], picked[{found[0], found[1], found[2]}]}, 1);
}

constexpr Operator kRows[] = {
    {"Compress", compress},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"NonMaxSuppression", non_max_suppression},
    {"NonZero", non_zero},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", tensor_scatter},
    {"Unique", distinct},
};

}  // namespace

Rows indexing_operators() { return kRows; }

}  // namespace numweft::onnx
