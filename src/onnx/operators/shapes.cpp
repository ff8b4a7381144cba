// Shapes, views, joining and padding, and arrays made from nothing.

#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

Results shape_of(const Context& c) {
  const Dims& shape = c.outline(0).shape();
  const Tensor sizes = asarray(shape.span(), c.of(int64));
  return sliced(sizes, 0, c.integer("start", 0), c.integer("end", shape.size()));
}

Results reshaped(const Context& c) {
  const Tensor x = c[0];
  Dims shape = c.read_integers(1);
  for (int d = 0; d < shape.size() && !c.flag("allowzero"); ++d) {
    if (shape[d] == 0) shape[d] = extent(x, d);
  }
  return x.reshape(shape);
}

Results flattened(const Context& c) {
  const Tensor x = c[0];
  const int64_t given = c.integer("axis", 1);
  const int axis = given == x.ndim() ? x.ndim() : axis_of(x, given);
  return x.reshape({extents(x, 0, axis), extents(x, axis, x.ndim())});
}

Results squeezed(const Context& c) {
  const Tensor x = c[0];
  Dims axes = c.integers_or_input("axes", 1);
  const bool takes_all = axes.empty();
  for (int d = 0; d < x.ndim() && takes_all; ++d) {
    if (x.shape()[d] == 1) axes.push_back(d);
  }
  return squeeze(x, axes);
}

Results transposed(const Context& c) {
  Dims order = c.integers("perm");
  if (order.empty()) std::ranges::reverse(order = axes_from(0, c[0].ndim()));
  return permute_dims(c[0], order);
}

Results split_up(const Context& c) {
  const Tensor x = c[0];
  const int64_t axis = c.integer("axis", 0);
  const int64_t size = extent(x, axis);
  Integers lengths = c.integers_or_input("split", 1);
  const int64_t count = std::ssize(c.node().outputs);
  for (int64_t rest = size; std::ssize(lengths) < count && !c.has(1) && !c.has_attribute("split");)
    rest -= lengths.emplace_back(std::min(rest, ceil_div(size, count)));
  Tensors parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    require(length >= 0 && length <= size - start, "the lengths of the parts do not fit the axis");
    parts.push_back(sliced(x, axis, start, start + length));
    start += length;
  }
  require(start == size, "the lengths of the parts do not fit the axis");
  return parts;
}

Results slice(const Context& c) {
  Tensor x = c[0];
  const Integers starts = c.read_integers(1);
  const Integers stops = c.read_integers(2);
  const Dims axes = c.has(3) ? Dims(c.read_integers(3)) : axes_from(0, Dims(starts).size());
  const Integers steps = c.has(4) ? c.read_integers(4) : Integers(starts.size(), 1);
  require(stops.size() == starts.size() && steps.size() == starts.size() &&
              axes.size() == std::ssize(starts),
          "starts, ends, axes and steps must be equally long");
  for (int i = 0; i < axes.size(); ++i) {
    // Unlike Python's, a backward slice that starts before the first element starts at it.
    const int64_t size = extent(x, axes[i]);
    x = sliced(x, axes[i], std::max(starts[i], -size), std::clamp(stops[i], -size - 1, size),
               std::clamp(steps[i], -size - 1, size + 1));
  }
  return x;
}

using Widths = std::vector<std::pair<int64_t, int64_t>>;

/// Pads, or crops where a width is negative.
Tensor reframed(Tensor x, Widths widths, const PadOptions& options) {
  bool is_padded = false;
  for (int d = 0; d < x.ndim(); ++d) {
    auto& [before, after] = widths[d];
    const int64_t size = x.shape()[d];
    require(std::min(before, after) >= -kLargestSetting &&
                std::max(before, after) <= kLargestSetting && size + before + after >= 0,
            "a width is out of range, or crops more than there is");
    const int64_t length = size + before + after;
    x = sliced(x, d, std::max<int64_t>(-before, 0), std::clamp<int64_t>(size + after, 0, size));
    before = std::clamp<int64_t>(before, 0, length);
    after = length - before - x.shape()[d];
    is_padded |= before > 0 || after > 0;
  }
  return is_padded ? pad(x, widths, options) : x;
}

Results pad_axes(const Context& c) {
  const Tensor x = c[0];
  const Integers pads = c.read_integers(1);
  const Dims axes = c.has(3) ? Dims(c.read_integers(3)) : axes_from(0, x.ndim());
  require(std::ssize(pads) == 2 * axes.size(), "pads must have two numbers for each axis");
  Widths widths(x.ndim());
  for (int i = 0; i < axes.size(); ++i)
    widths[axis_of(x, axes[i])] = {pads[i], pads[axes.size() + i]};
  const bool has_fill = c.has(2) && c.outline(2).size() > 0;
  return reframed(x, widths,
                  {c.text("mode", "constant"), has_fill ? c.read_scalar(2) : Scalar(false)});
}

Results center_crop_pad(const Context& c) {
  const Tensor x = c[0];
  const Integers sizes = c.read_integers(1);
  const Dims axes = c.has_attribute("axes") ? Dims(c.integers("axes")) : axes_from(0, x.ndim());
  require(std::ssize(sizes) == axes.size(), "the shape must have a size for each axis");
  Widths widths(x.ndim());
  for (int i = 0; i < axes.size(); ++i) {
    const int64_t added = bounded("shape", sizes[i], 0) - extent(x, axes[i]);
    widths[axis_of(x, axes[i])] = {added / 2, added - added / 2};
  }
  return reframed(x, widths, {});
}

Results depth_to_space(const Context& c) {
  const Tensor x = c.ranked(0, 4, 4);
  const int64_t b = bounded("blocksize", c.integer("blocksize"), 1);
  const Dims& s = x.shape();
  const int64_t depth = s[1] / (b * b);
  const Tensor blocks =
      c.choice("mode", {"DCR", "CRD"}) == 0
          ? permute_dims(x.reshape({s[0], b, b, depth, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : permute_dims(x.reshape({s[0], depth, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return blocks.reshape({s[0], depth, s[2] * b, s[3] * b});
}

Results space_to_depth(const Context& c) {
  const Tensor x = c.ranked(0, 4, 4);
  const int64_t b = bounded("blocksize", c.integer("blocksize"), 1);
  const Dims& s = x.shape();
  const Dims order =
      c.choice("mode", {"DCR", "CRD"}) == 0 ? Dims{0, 3, 5, 1, 2, 4} : Dims{0, 1, 3, 5, 2, 4};
  const Tensor blocks = permute_dims(x.reshape({s[0], s[1], s[2] / b, b, s[3] / b, b}), order);
  return blocks.reshape({s[0], extents(blocks, 1, 4), s[2] / b, s[3] / b});
}

Results triangle(const Context& c) {
  const int64_t k = c.has(1) ? std::clamp(c.read_integer(1), -kLargestSetting, kLargestSetting) : 0;
  return c.flag("upper", true) ? triu(c[0], k) : tril(c[0], k);
}

Results constant_of_shape(const Context& c) {
  const std::optional<Tensor> value = c.tensor("value");
  return broadcast_to(value ? value->reshape({}) : zeros({}, c.of(c.narrowed(float32))),
                      c.read_integers(0));
}

Results range(const Context& c) {
  const DType dtype = c.outline(0).dtype();
  return converted(
      arange(c.read_scalar(0), c.read_scalar(1), c.read_scalar(2), c.of(compute_dtype(dtype))),
      c.narrowed(dtype));
}

Results eye_like(const Context& c) {
  const Tensor& x = c.outline(0);
  require(x.ndim() == 2, "the input must be a matrix");
  return eye(x.shape()[0], x.shape()[1],
             {c.integer("k", 0), c.dtype("dtype", x.dtype()), c.device()});
}

Results one_hot(const Context& c) {
  const int64_t depth = bounded("depth", c.read_integer(1), 0);
  const Tensor labels = expand_dims(converted(c[0], int64), c.integer("axis", -1));
  const Tensor classes =
      along(iota(c, depth), axis_of(labels, c.integer("axis", -1)), labels.ndim());
  const Tensor values = c[2].reshape({2});
  return where(where(labels < 0, labels + depth, labels) == classes, values[1], values[0]);
}

Results reverse_sequence(const Context& c) {
  const Tensor x = c.ranked(0, 2);
  const int time = axis_of(x, c.integer("time_axis", 0));
  const Tensor steps = along(iota(c, x.shape()[time]), time, x.ndim());
  const Tensor lengths = along(c[1], axis_of(x, c.integer("batch_axis", 1)), x.ndim());
  return take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), time);
}

using C = const Context&;
constexpr Operator kRows[] = {
    {"CenterCropPad", center_crop_pad},
    {"Concat",
     [](C c) -> Results { return c.size() == 1 ? c[0] : concat(c.arrays(), c.integer("axis")); }},
    {"ConstantOfShape", constant_of_shape},
    {"DepthToSpace", depth_to_space},
    {"Expand",
     [](C c) -> Results {
       return broadcast_to(c[0], broadcast_shapes(c[0].shape(), c.read_integers(1)));
     }},
    {"EyeLike", eye_like, 0},
    {"Flatten", flattened},
    {"OneHot", one_hot},
    {"Pad", pad_axes},
    {"Range", range},
    {"Reshape", reshaped},
    {"ReverseSequence", reverse_sequence},
    {"Shape", shape_of, 0},
    {"Size", [](C c) -> Results { return full({}, c.outline(0).size(), c.of(int64)); }, 0},
    {"Slice", slice},
    {"SpaceToDepth", space_to_depth},
    {"Split", split_up},
    {"Squeeze", squeezed},
    {"Tile", [](C c) -> Results { return tile(c[0], c.read_integers(1)); }},
    {"Transpose", transposed},
    {"Trilu", triangle},
    {"Unsqueeze",
     [](C c) -> Results { return expand_dims(c[0], Dims(c.integers_or_input("axes", 1))); }},
};

}  // namespace

Rows shape_operators() { return kRows; }

}  // namespace numweft::onnx
