#pragma once

// What a kernel reads while it is being fused, and how that follows a view into another kernel.

#include <optional>

#include "compile/program.h"
#include "ops/elementwise/map_operation.h"

namespace numweft::tracing {

/// A rectangular part of a shape.
struct Box {
  Dims starts;
  Dims shape;

  friend bool operator==(const Box&, const Box&) = default;
};

/// A value that a kernel has at each point of its shape: an array, an index or a scalar.
struct Input {
  /// Its kind, and the bits of a scalar.
  MapArgument argument;
  /// The layout has the kernel's shape. An index has no buffer, and a scalar has only a dtype.
  Place place;
  /// Set for a window. Outside this box the value is never chosen, and the layout may lead astray.
  std::optional<Box> box{};
  /// False if the window does not fill its box, as when sliding windows pass over padding.
  bool fills_box = true;
  /// For a window or a gather. `displaced_by` counts among the kernel's inputs.
  Lookup lookup{};
  /// For the indices of a gather that the kernel checks, with the name that their error gives.
  IndexRule rule{};
  std::string_view name{};

  static Input array(const Place& place, const Dims& shape);
  static Input scalar(const ElementBits& bits, DType dtype);
  /// The coordinate along `axis`, plus `offset`.
  static Input index(DType dtype, const Dims& shape, int axis, int64_t offset = 0);

  bool is_array() const { return argument.is_tensor(); }
  bool is_scalar() const { return argument.kind == Access::Kind::kScalar; }
  bool is_lookup() const { return box || lookup.is_gather(); }
  bool is_same(const Input& other) const;
  /// The part of the kernel's shape at which it is used.
  double share() const;
};

/// The offsets of the lowest and the highest element.
Extent bounds_of(const Layout& layout);

/// `input` has the shape of `box`. This places it there, in a kernel of the larger `shape`.
Input placed(Input input, const Box& box, const Dims& shape);

/// `input` belongs to a producer of that shape, whose contiguous result a reader takes through
/// `view`. This is the same input for the reader, if strides can reach it.
std::optional<Input> through_view(const Input& input, const Dims& shape, const Input& view);

}  // namespace numweft::tracing
