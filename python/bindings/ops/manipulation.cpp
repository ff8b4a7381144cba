#include <algorithm>

#include "define.h"

namespace numweft::python {
namespace {

using Widths = std::vector<std::pair<int64_t, int64_t>>;

/// NumPy takes one number, one pair, or a pair for each axis.
Widths widths_of(nb::handle given) {
  const bool is_nested = PySequence_Check(given.ptr()) != 0 && nb::len(given) > 0 &&
                         PySequence_Check(nb::object(given[0]).ptr()) != 0;
  Widths widths;
  for (const Dims& pair : is_nested ? Argument<std::vector<Dims>>{given}.get("pad")
                                    : std::vector{Argument<Dims>{given}.get("pad")}) {
    if (pair.size() != 1 && pair.size() != 2)
      throw ValueError("pad: widths come singly or in pairs, not as " + to_string(pair));
    widths.emplace_back(pair[0], pair.back());
  }
  return widths;
}

Tensor reversed_axes(const Tensor& x) {
  Dims order;
  for (int d = x.ndim(); d-- > 0;) order.push_back(d);
  return permute_dims(x, order);
}

/// NumPy's `order`, of which "A" and "K" depend on how an array happens to lie in memory.
bool is_column_major(const char* name, const MaybeText& order) {
  if (order && order != "C" && order != "F")
    throw ValueError(std::string(name) + R"(: order is "C" or "F", not ")" + *order + '"');
  return order == "F";
}

Tensor reshape_in_order(const Tensor& x, Dims shape, const MaybeText& order, MaybeBool copy) {
  if (!is_column_major("reshape", order)) return reshape(x, shape, {copy});
  std::ranges::reverse(shape);
  return reversed_axes(reshape(reversed_axes(x), shape, {copy}));
}

/// A shift that is an array stays on its device, so that it can be compiled.
Tensor roll_by_array(const Tensor& x, const Tensor& shift, const Axes& axis) {
  const Tensor source = axis.is_all() ? x.reshape({-1}) : x;
  const int64_t along = axis.is_all() ? 0 : axis.list()[0];
  const int64_t size = moveaxis(source, along, 0).shape()[0];
  const Tensor steps = shift.astype(int64) % std::max<int64_t>(size, 1);
  return take(source, arange(size, {int64, x.device()}) - steps, along).reshape(x.shape());
}

Tensor roll_by(Argument<Tensor> array, Argument<Dims> shift, Argument<Axes> axes) {
  const Tensor x = array.get("roll");
  const Axes axis = axes.get("roll");
  if (nb::isinstance<Tensor>(shift.object) && (axis.is_all() || axis.list().size() == 1)) {
    const Tensor steps = Argument<Tensor>{shift.object}.get("roll");
    if (steps.ndim() == 0 && isdtype(steps.dtype(), "integral") && steps.device() == x.device())
      return without_gil([&] { return roll_by_array(x, steps, axis); });
  }
  const Dims steps = shift.get("roll");
  return without_gil([&] { return roll(x, steps, axis); });
}

template <bool kEqualParts>
Tensors split_by(Argument<Tensor> x, nb::handle where, Argument<int64_t> axis) {
  const char* const name = kEqualParts ? "split" : "array_split";
  if (!as_number(where))
    return split(x.get(name), Argument<std::vector<int64_t>>{where}.get(name), axis.get(name));
  const int64_t sections = Argument<int64_t>{where}.get(name);
  return kEqualParts ? split(x.get(name), sections, axis.get(name))
                     : array_split(x.get(name), sections, axis.get(name));
}

void bind_rearranging(nb::module_& module) {
  module.def(
      "broadcast_arrays",
      [](const nb::args& arrays) {
        return to_tuple(broadcast_arrays(Argument<Tensors>{arrays}.get("broadcast_arrays")));
      },
      "arrays"_a, "The arrays with one shape. Those that had another become read-only views.");
  module.def(
      "broadcast_shapes",
      [](const nb::args& shapes) {
        Dims common;
        for (const nb::handle shape : shapes)
          common = broadcast_shapes(common, Argument<Dims>{shape}.get("broadcast_shapes"));
        return common;
      },
      "shapes"_a, "The shape that arrays of these shapes broadcast to.");
  module.def(
      "unstack",
      [](Argument<Tensor> x, Argument<int64_t> axis) {
        return to_tuple(unstack(x.get("unstack"), axis.get("unstack")));
      },
      "x"_a, nb::kw_only(), "axis"_a = 0, "A view for each position along an axis.");
  module.def("split", split_by<true>, "ary"_a, "indices_or_sections"_a, "axis"_a = 0,
             "Views of equal parts, or of the parts between positions.");
  module.def("array_split", split_by<false>, "ary"_a, "indices_or_sections"_a, "axis"_a = 0,
             "As split, but the parts may differ in size by one.");
  module.def(
      "pad",
      [](Argument<Tensor> x, nb::handle pad_width, Argument<std::string> mode,
         Argument<Scalar> value) {
        const Tensor array = x.get("pad");
        const Widths widths = widths_of(pad_width);
        const PadOptions options{mode.get("pad"), value.get("pad")};
        return without_gil([&] { return pad(array, widths, options); });
      },
      "array"_a, "pad_width"_a, "mode"_a = "constant", nb::kw_only(), "constant_values"_a = 0,
      "The array with margins. The modes are constant, edge, reflect, symmetric and wrap.");
  define(module, "moveaxis", moveaxis, "x"_a, "source"_a, "destination"_a,
         "A view with some axes in new places.");
  define(module, "sliding_window_view", sliding_window_view, "x"_a, "window_shape"_a,
         optional("axis"), "A read-only view of every window.");
  define(module, "concat", concat, "arrays"_a, "axis"_a.none() = 0,
         "Joins arrays along an axis that they have.");
  define(module, "stack", stack, "arrays"_a, "axis"_a = 0, "Joins arrays along a new axis.");
  define(module, "repeat", repeat, "x"_a, "repeats"_a, optional("axis"),
         "Each element, so many times in a row.");
  module.def("roll", roll_by, "x"_a, "shift"_a, optional("axis"),
             "Moves the elements along, and around the end.");
  define(module, "tile", tile, "x"_a, "repetitions"_a, "Copies of x, side by side.");
}

}  // namespace

void bind_manipulation(nb::module_& module, TensorClass& tensor) {
  define(module, "reshape", reshape_in_order, "x"_a, "shape"_a, optional("order"), nb::kw_only(),
         optional("copy"),
         "A view if the strides allow one. One size may be -1, for whatever is left.");
  define(module, "permute_dims", permute_dims, "x"_a, "axes"_a,
         "A view with the axes in this order.");
  define(module, "swapaxes", swapaxes, "a"_a, "axis1"_a, "axis2"_a,
         "A view with two axes swapped.");
  define(module, "matrix_transpose", matrix_transpose, "x"_a,
         "A view with the last two axes swapped.");
  define(module, "expand_dims", expand_dims, "x"_a, "axis"_a = 0,
         "A view with new axes of size 1.");
  define(module, "squeeze", squeeze, "x"_a, optional("axis"),
         "A view without these axes of size 1.");
  define(module, "flip", flip, "x"_a, optional("axis"),
         "A view in reverse order along these axes.");
  define(module, "broadcast_to", broadcast_to, "x"_a, "shape"_a,
         "A read-only view with this shape.");
  define(module, "ascontiguousarray", ascontiguousarray, "a"_a,
         "The array itself if it is contiguous, or else a copy.");
  define(module, "copyto", copyto, "dst"_a, "src"_a,
         "Broadcasts src into dst, which may overlap it or be on another device.");
  bind_rearranging(module);

  const auto cast = [](const Tensor& x, DType dtype, bool copy, MaybeDevice device) {
    return astype(x, dtype, {copy, device});
  };
  const char* const cast_doc = "The elements as another dtype, and perhaps on another device.";
  define(module, "astype", cast, "x"_a, "dtype"_a, nb::kw_only(), "copy"_a = true,
         optional("device"), cast_doc);
  define(tensor, "astype", cast, "dtype"_a, nb::kw_only(), "copy"_a = true, optional("device"),
         cast_doc);
  define(
      tensor, "copy",
      [](const Tensor& x, const MaybeText& order) {
        const bool reverses = order != "K" && order != "A" && is_column_major("copy", order);
        return reverses ? reversed_axes(reversed_axes(x).copy()) : x.copy();
      },
      optional("order"), "A contiguous copy, which is row-major unless the order is \"F\".");
  define(
      tensor, "to_device",
      [](const Tensor& x, Device device, MaybeInteger stream) {
        if (stream)
          throw ValueError("to_device: takes no stream; call it inside `with Stream(device)`");
        return x.to_device(device);
      },
      "device"_a, nb::kw_only(), optional("stream"),
      "This array if it is on the device, and otherwise a copy there.");
  define(
      tensor, "flatten",
      [](const Tensor& x, const MaybeText& order) {
        return reshape_in_order(x, {-1}, order, true);
      },
      optional("order"), "A copy with one dimension.");
  define(
      tensor, "ravel",
      [](const Tensor& x, const MaybeText& order) {
        return ascontiguousarray(is_column_major("ravel", order) ? reversed_axes(x) : x)
            .reshape({-1});
      },
      optional("order"),
      "The elements as a vector: a view if they are contiguous, or else a copy.");
  tensor.def_prop_ro(
      "T", [](const Tensor& x) { return x.ndim() == 2 ? x.mT() : reversed_axes(x); },
      "The view with the axes reversed.");
  define(tensor, "squeeze", squeeze, optional("axis"), "A view without these axes of size 1.");
  tensor.def(
      "transpose",
      [](const Tensor& x, const nb::args& axes) {
        const nb::handle order = axes.size() == 1 ? nb::handle(axes[0]) : nb::handle(axes);
        if (axes.empty() || order.is_none()) return reversed_axes(x);
        return permute_dims(x, Argument<Dims>{order}.get("transpose"));
      },
      "axes"_a, "A view with the axes in this order, or else reversed.");
  define(tensor, "swapaxes", swapaxes, "axis1"_a, "axis2"_a, "A view with two axes swapped.");
  tensor.def(
      "reshape",
      [](const Tensor& x, const nb::args& sizes, Argument<MaybeText> given,
         Argument<MaybeBool> copy) {
        const Dims shape =
            Argument<Dims>{sizes.size() == 1 ? nb::handle(sizes[0]) : nb::handle(sizes)}.get(
                "reshape");
        const MaybeText order = given.get("reshape");
        const MaybeBool copies = copy.get("reshape");
        // A view takes less time than releasing the GIL does.
        if (!order && !copies && x.is_contiguous()) return x.reshape(shape);
        return without_gil([&] { return reshape_in_order(x, shape, order, copies); });
      },
      "shape"_a, optional("order"), optional("copy"), "Takes the shape, or its sizes one by one.");
}

}  // namespace numweft::python
