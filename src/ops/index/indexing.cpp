// NumPy's subscripts: `getitem` and `setitem`, with basic and advanced indexing.

#include <algorithm>

#include "base/errors.h"
#include "core/shapes.h"
#include "core/transform.h"
#include "numweft/core/bindings.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/index/host_masks.h"
#include "ops/index/index_operation.h"
#include "ops/index/packed_masks.h"
#include "ops/index/slices.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

void take_slice(Window& window, int axis, const Slice& slice) {
  const auto [start, step, count] = range_of(slice, window.shape[axis]);
  window.starts[axis] = start;
  window.steps[axis] = step;
  window.shape[axis] = count;
}

void take_position(Window& window, int axis, int64_t position) {
  const int64_t size = window.shape[axis];
  if (position < -size || position >= size) {
    fail<IndexError>("index: {} is out of range for axis {}, of size {}", position, axis, size);
  }
  window.starts[axis] = position < 0 ? position + size : position;
  window.shape[axis] = 1;
}

bool is_mask(const Index& index) {
  return std::holds_alternative<Tensor>(index) && std::get<Tensor>(index).dtype() == bool_;
}

/// The number of axes that the ellipsis stands for, or that are left over at the end.
int unnamed_axes(const Tensor& x, std::span<const Index> subscript) {
  int64_t named = 0;
  int64_t ellipses = 0;
  for (const Index& index : subscript) {
    if (std::holds_alternative<Ellipsis>(index)) {
      ++ellipses;
    } else if (!std::holds_alternative<NewAxis>(index)) {
      named += is_mask(index) ? std::get<Tensor>(index).ndim() : 1;
    }
  }
  if (ellipses > 1) fail<IndexError>("index: a subscript has at most one ellipsis");
  if (named > x.ndim())
    fail<IndexError>("index: {} indices are too many for shape {}", named, x.shape());
  return x.ndim() - static_cast<int>(named);
}

/// A parsed subscript: the view that its basic indices give, and the index arrays that then select
/// from that view.
class Subscript {
 public:
  Subscript(const Tensor& x, std::span<const Index> subscript) : window_(x.shape()) {
    const int unnamed = unnamed_axes(x, subscript);
    for (const Index& index : subscript) {
      note_place(std::holds_alternative<int64_t>(index) || std::holds_alternative<Tensor>(index));
      if (const auto* position = std::get_if<int64_t>(&index)) {
        dropped_.push_back(axis_);
        take_position(window_, axis_++, *position);
      } else if (const auto* slice = std::get_if<Slice>(&index)) {
        take_slice(window_, axis_, *slice);
        keep_axis();
      } else if (const auto* array = std::get_if<Tensor>(&index)) {
        is_mask(index) ? add_mask(*array) : add_array(*array, window_.shape[axis_++]);
      } else if (std::holds_alternative<NewAxis>(index)) {
        shape_.push_back(1);
      } else {
        for (int i = 0; i < unnamed; ++i) keep_axis();
      }
    }
    while (axis_ < x.ndim()) keep_axis();
    view = view_window(x, window_);
    if (shape_.size() + dropped_.size() == x.ndim() && arrays_.empty()) {
      // No axis is new, and nobody else has the view yet, so its layout is edited in place.
      Layout& layout = view.shared_internal()->layout;
      for (int i = dropped_.size(); i-- > 0;) {
        layout.shape.erase(static_cast<int>(dropped_[i]));
        layout.strides.erase(static_cast<int>(dropped_[i]));
      }
    } else if (shape_ != window_.shape) {
      view = reshape(view, shape_);
    }
  }

  /// NumPy's rule for advanced indexing: the index arrays' broadcast dimensions take the place of
  /// those arrays if they were adjacent in the subscript, and otherwise come first.
  Selection selection() const {
    Dims common;
    for (const Tensor& array : arrays_) {
      if (const Dims before = common; !broadcast_into(common, array.shape())) {
        fail<IndexError>("index: arrays of shapes {} and {} could not be broadcast together",
                         before, array.shape());
      }
    }
    Selection result{.axes = axes_,
                     .bounds = all_are_masks_ ? Bounds::kTrusted : Bounds::kWrapping};
    for (int d = 0; d < shape_.size(); ++d) {
      if (std::ranges::count(axes_, d) == 0) result.add_dimension(shape_[d], d);
    }
    const int place = runs_ == 1 ? first_place_ : 0;
    const int after = result.shape.size() - place;
    for (int d = 0; d < common.size(); ++d) {
      result.shape.insert(place + d, common[d]);
      result.walked.insert(place + d, -1);
    }
    for (const Tensor& array : arrays_) {
      Dims shape = array.shape();
      for (int i = 0; i < after; ++i) shape.push_back(1);
      result.indices.push_back(reshape(array, shape));
    }
    return result;
  }

  bool has_arrays() const { return !arrays_.empty(); }

  Tensor view;

 private:
  void keep_axis() { shape_.push_back(window_.shape[axis_++]); }

  /// Tracks the runs of adjacent index arrays. For NumPy's placement rule, an integer counts as an
  /// array.
  void note_place(bool is_array) {
    if (is_array && !in_run_ && runs_++ == 0) first_place_ = shape_.size();
    in_run_ = is_array;
  }

  void add_array(const Tensor& array, int64_t size, bool from_mask = false) {
    arrays_.push_back(array);
    axes_.push_back(shape_.size());
    shape_.push_back(size);
    all_are_masks_ = all_are_masks_ && from_mask;
  }

  void add_mask(const Tensor& mask) {
    require_readable("indexing with a mask", mask, "where(mask, x, y) keeps the shape");
    if (mask.ndim() == 0) return add_array(nonzero(mask.reshape({1}))[0], 1, true);
    const Dims sizes = window_.shape.slice(axis_, axis_ + mask.ndim());
    for (int d = 0; d < mask.ndim(); ++d) {
      if (mask.shape()[d] != sizes[d] && mask.shape()[d] != 0) {
        fail<IndexError>("index: a mask of shape {} does not fit axes of sizes {}", mask.shape(),
                         sizes);
      }
    }
    for (const Tensor& positions : nonzero(mask))
      add_array(positions, window_.shape[axis_++], true);
  }

  Window window_;
  int axis_ = 0;
  /// The shape of `view`.
  Dims shape_;
  /// The axes that integers name.
  Dims dropped_;
  Tensors arrays_;
  Dims axes_;
  bool all_are_masks_ = true;
  // The runs of neighbouring arrays in the subscript.
  int runs_ = 0;
  bool in_run_ = false;
  int first_place_ = 0;
};

}  // namespace

Tensor getitem(const Tensor& x, std::span<const Index> subscript) {
  if (subscript.size() == 1 && is_mask(subscript[0])) {
    const Tensor& mask = std::get<Tensor>(subscript[0]);
    if (std::optional<Tensor> picked = read_through_mask(x, mask)) return std::move(*picked);
    if (std::optional<Tensor> picked = elements_by_packing(x, mask)) return std::move(*picked);
  }
  const Subscript parsed(x, subscript);
  return parsed.has_arrays() ? gather("index", parsed.view, parsed.selection()) : parsed.view;
}

void setitem(const Tensor& x, std::span<const Index> subscript, const Operand& value) {
  detail::require_destination("setitem", x);
  // Assigning one value through a full-size mask is a `where`, which need not count the mask, and
  // so does not wait for the device.
  if (subscript.size() == 1 && is_mask(subscript[0]) &&
      (value.tensor() == nullptr || value.tensor()->ndim() == 0) &&
      std::get<Tensor>(subscript[0]).shape() == x.shape()) {
    where(std::get<Tensor>(subscript[0]), as_values_for("setitem", x, value, {}), x, {x});
    return;
  }
  if (subscript.size() == 1 && is_mask(subscript[0]) && value.tensor() != nullptr &&
      write_through_mask(x, std::get<Tensor>(subscript[0]), *value.tensor()))
    return;
  const Subscript parsed(x, subscript);
  parsed.has_arrays() ? scatter("setitem", parsed.view, parsed.selection(), value)
                      : assign("setitem", parsed.view, value);
}

Tensor Tensor::operator[](std::initializer_list<Index> subscript) const {
  return getitem(*this, {subscript.begin(), subscript.size()});
}

}  // namespace numweft
