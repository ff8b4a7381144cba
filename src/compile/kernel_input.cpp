#include "compile/kernel_input.h"

#include <algorithm>

#include "compile/fusion_parts.h"

namespace numweft::tracing {
namespace {

int64_t offset_of(const Dims& coordinates, const Dims& strides) {
  int64_t offset = 0;
  for (int d = 0; d < strides.size(); ++d) offset += coordinates[d] * strides[d];
  return offset;
}

Layout inside(const Layout& layout, const Box& box) {
  return broadcast_layout(
      {box.shape, layout.strides, layout.offset + offset_of(box.starts, layout.strides)},
      box.shape);
}

/// The inverse of `inside`: the strides go on beyond the box.
Layout extended(const Layout& layout, const Box& box, const Dims& shape) {
  return {shape, layout.strides, layout.offset - offset_of(box.starts, layout.strides)};
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// Narrows the window's box to where `coordinate`, a layout over the box `outer`, lies between
/// `first` and `last`. False if nothing is left.
bool narrow(Input& window, const Layout& coordinate, const Box& outer, int64_t first,
            int64_t last) {
  const auto [lowest, highest] = bounds_of(coordinate);
  if (highest < first || lowest > last) return false;
  if (lowest >= first && highest <= last) return true;
  const Dims& strides = coordinate.strides;
  if (std::ranges::count(strides, 0) != strides.size() - 1) {
    window.fills_box = false;
    return true;
  }
  const auto d = static_cast<int>(
      std::ranges::find_if(strides, [](int64_t stride) { return stride != 0; }) - strides.begin());
  const int64_t step = std::abs(strides[d]);
  const int64_t to_enter = strides[d] > 0 ? first - coordinate.offset : coordinate.offset - last;
  const int64_t to_leave = strides[d] > 0 ? last - coordinate.offset : coordinate.offset - first;
  Box& box = *window.box;
  const int64_t end =
      std::min(box.starts[d] + box.shape[d], outer.starts[d] + floor_div(to_leave, step) + 1);
  box.starts[d] = std::max(box.starts[d], outer.starts[d] - floor_div(-to_enter, step));
  box.shape[d] = end - box.starts[d];
  return box.shape[d] > 0;
}

}  // namespace

Input Input::array(const Place& place, const Dims& shape) {
  return {MapArgument::tensor(),
          {place.buffer, place.dtype, broadcast_layout(place.layout, shape)}};
}

Input Input::scalar(const ElementBits& bits, DType dtype) {
  return {MapArgument::value(bits), {-1, dtype, {}}};
}

Input Input::index(DType dtype, const Dims& shape, int axis, int64_t offset) {
  Layout layout{shape, Dims::filled(shape.size(), 0), offset};
  layout.strides[axis] = 1;
  return {MapArgument::index(0), {-1, dtype, layout}};
}

bool Input::is_same(const Input& other) const {
  return place == other.place && argument == other.argument && box == other.box &&
         fills_box == other.fills_box && rule == other.rule &&
         lookup.displaced_by == other.lookup.displaced_by && lookup.unit == other.lookup.unit &&
         lookup.bounds.lowest == other.lookup.bounds.lowest &&
         lookup.bounds.highest == other.lookup.bounds.highest;
}

double Input::share() const {
  return box ? static_cast<double>(element_count(box->shape)) /
                   static_cast<double>(element_count(place.layout.shape))
             : 1;
}

Extent bounds_of(const Layout& layout) {
  const Extent reach = extent_of(layout.shape, layout.strides);
  return {layout.offset + reach.lowest, layout.offset + reach.highest};
}

Input placed(Input input, const Box& box, const Dims& shape) {
  if (input.is_scalar()) return input;
  if (input.is_array() && box.shape != shape) {
    input.box = box;
    input.lookup.bounds = bounds_of(input.place.layout);
  }
  input.place.layout = extended(input.place.layout, box, shape);
  return input;
}

std::optional<Input> through_view(const Input& input, const Dims& shape, const Input& view) {
  if (input.is_scalar()) return input;
  // The displacements of a gather must be readable at every point.
  if (input.lookup.is_gather() && view.box) return std::nullopt;
  const Dims& whole = view.place.layout.shape;
  const Box outer = view.box.value_or(Box{Dims::filled(whole.size(), 0), whole});
  const Layout part = inside(view.place.layout, outer);
  const std::optional<Layout> layout = follow_view(input.place.layout, part);
  if (!layout) return std::nullopt;
  Input moved = input;
  moved.place.layout = extended(*layout, outer, whole);
  if (!input.is_array() || (!input.box && !view.box)) return moved;

  moved.box = outer;
  for (int d = 0; input.box && d < shape.size(); ++d) {
    const int64_t first = input.box->starts[d];
    if (input.box->shape[d] == shape[d]) continue;
    const std::optional<Layout> coordinate =
        follow_view(Input::index(int64, shape, d).place.layout, part);
    if (!coordinate) return std::nullopt;
    if (!narrow(moved, *coordinate, outer, first, first + input.box->shape[d] - 1))
      return Input::scalar({}, input.place.dtype);
  }
  Extent& bounds = moved.lookup.bounds;
  const Extent reach = bounds_of(inside(moved.place.layout, *moved.box));
  bounds = input.box ? Extent{std::max(bounds.lowest, reach.lowest),
                              std::min(bounds.highest, reach.highest)}
                     : reach;
  if (bounds.lowest > bounds.highest) return Input::scalar({}, input.place.dtype);
  if (moved.fills_box && moved.box->shape == whole) {
    moved.box.reset();
    moved.lookup = {};
  }
  return moved;
}

}  // namespace numweft::tracing
