#include "autograd/shadow.h"

#include <algorithm>

#include "core/backend.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::autograd {
namespace {

int64_t span_of(const Layout& layout) {
  const Extent extent = extent_of(layout.shape, layout.strides);
  return element_count(layout.shape) == 0 ? 0 : extent.highest - extent.lowest + 1;
}

/// Views `memory` with the shape and strides of `root`. `memory` is contiguous, its last axis is as
/// long as the root's span, and any axis before that is a batch.
Tensor laid_out(const Tensor& memory, Layout root) {
  root.offset = memory.internal().layout.offset -
                (memory.size() > 0 ? extent_of(root.shape, root.strides).lowest : 0);
  if (memory.ndim() > 1) {
    root.shape.insert(0, memory.shape()[0]);
    root.strides.insert(0, memory.strides()[0]);
  }
  return raw_view(memory, root);
}

bool has_same_strides(const Layout& a, const Layout& b) {
  for (int d = 0; d < a.shape.size(); ++d) {
    if (a.shape[d] > 1 && a.strides[d] != b.strides[d]) return false;
  }
  return true;
}

uint32_t repeated_axes(const Layout& layout) {
  uint32_t axes = 0;
  for (int d = 0; d < layout.shape.size(); ++d)
    axes |= layout.strides[d] == 0 && layout.shape[d] > 1 ? 1U << d : 0;
  return axes;
}

int64_t lowest_of(const Layout& layout) {
  return layout.offset + extent_of(layout.shape, layout.strides).lowest;
}

/// The axes to flip, and the permutation to apply then, so that an array's row-major order is the
/// order of a layout's addresses.
struct MemoryOrder {
  Dims flipped;
  Dims order;

  explicit MemoryOrder(const Layout& layout) : order(axes_last(layout.shape.size(), 0)) {
    for (int d = 0; d < order.size(); ++d) {
      if (layout.strides[d] < 0) flipped.push_back(d);
    }
    std::ranges::sort(order, std::greater(),
                      [&](int64_t d) { return std::abs(layout.strides[static_cast<int>(d)]); });
  }
};

}  // namespace

Tensor zero_shadow(const TensorData& root, std::optional<int64_t> batch) {
  const Dims shape{span_of(root.layout)};
  return laid_out(
      zeros(batch ? with_batch(*batch, shape) : shape, {root.dtype, root.backend->device()}),
      root.layout);
}

Tensor as_shadow(const Tensor& x, const TensorData& root) {
  if (has_same_strides(x.internal().layout, root.layout)) return x;
  if (has_same_strides({x.shape(), contiguous_strides(x.shape())}, root.layout)) return x.copy();
  Tensor shadow = zero_shadow(root);
  write_in_place("copy", shadow, x);
  return shadow;
}

Tensor view_of_shadow(const Tensor& shadow, const Layout& root, const Layout& view) {
  if (is_whole(view, root)) return shadow;
  return raw_view(shadow, {view.shape, view.strides,
                           shadow.internal().layout.offset + view.offset - root.offset});
}

Tensor summed_over_repeats(const Tensor& cotangent, const Layout& view) {
  const uint32_t repeated = repeated_axes(view);
  return repeated != 0 ? cotangent.sum(axes_in(repeated), true) : cotangent;
}

Tensor spread_over_root(const Tensor& cotangent, const TensorData& root, const Layout& view) {
  if (cotangent.size() == 0) return zero_shadow(root);
  if (may_overlap_itself(view.shape, view.strides)) {
    const Tensor addresses = arange(span_of(root.layout), {int64, cotangent.device()});
    const Tensor places = view_of_shadow(laid_out(addresses, root.layout), root.layout, view);
    const Tensor memory =
        make_tensor(nullptr, *root.backend, root.dtype, addresses.internal().layout);
    return laid_out(ascontiguousarray(added_at(
                        memory, Selection::taking(memory, places, 0, Bounds::kTrusted), cotangent)),
                    root.layout);
  }
  if (cotangent.size() == element_count(root.layout.shape)) {
    const MemoryOrder from(view);
    const MemoryOrder to(root.layout);
    const Tensor sorted = permute_dims(flip(cotangent, from.flipped), from.order);
    return flip(
        permute_dims(sorted.reshape(permuted(root.layout.shape, to.order)), inverse_of(to.order)),
        to.flipped);
  }
  Tensor shadow = zero_shadow(root);
  write_in_place("index_backward", view_of_shadow(shadow, root.layout, view), cotangent);
  return shadow;
}

// In address order, a view is a nest of evenly spaced blocks. Its complement is the run before it,
// the run after it, and for each axis the gaps between that axis's blocks.
std::vector<Layout> views_around(const Layout& view, const Layout& root) {
  if (element_count(view.shape) == element_count(root.shape)) return {};
  if (element_count(view.shape) == 0) return {root};
  Layout blocks{{}, {}, lowest_of(view)};
  for (const int64_t axis : MemoryOrder(view).order) {
    const int d = static_cast<int>(axis);
    if (view.shape[d] == 1) continue;
    blocks.shape.push_back(view.shape[d]);
    blocks.strides.push_back(std::abs(view.strides[d]));
  }
  std::vector<Layout> views;
  const auto add_runs = [&](Layout starts, int64_t length) {
    starts.shape.push_back(length);
    starts.strides.push_back(1);
    if (length > 0) views.push_back(starts);
  };
  int64_t block = 1;
  for (int d = blocks.shape.size() - 1; d >= 0; --d) {
    Layout gaps{blocks.shape.slice(0, d + 1), blocks.strides.slice(0, d + 1),
                blocks.offset + block};
    --gaps.shape[d];
    add_runs(gaps, blocks.strides[d] - block);
    block += gaps.shape[d] * blocks.strides[d];
  }
  add_runs({{}, {}, lowest_of(root)}, blocks.offset - lowest_of(root));
  add_runs({{}, {}, blocks.offset + block},
           lowest_of(root) + span_of(root) - (blocks.offset + block));
  return views;
}

bool is_whole(const Layout& view, const Layout& root) {
  return view.shape == root.shape && view.offset == root.offset && has_same_strides(view, root);
}

bool is_dense(const Layout& layout) {
  return span_of(layout) == element_count(layout.shape) &&
         !may_overlap_itself(layout.shape, layout.strides);
}

Tensor dense(const Tensor& x) { return is_dense(x.internal().layout) ? x : x.copy(); }

Tensor copy_without_repeats(const Tensor& x) {
  Layout layout = x.internal().layout;
  layout.shape = collapsed(layout.shape, repeated_axes(layout));
  return raw_view(x, layout).copy();
}

Tensor exclusive(Tensor&& x) {
  const std::shared_ptr<TensorData>& data = x.shared_internal();
  const bool is_alone = data.use_count() == 1 &&
                        data->storage.use_count() == (data->root ? 2 : 1) &&
                        data->root.use_count() <= 1 && root_of(x).tag == nullptr;
  const bool is_all = x.size() == element_count(root_of(x).layout.shape);
  return is_alone && is_all && x.is_contiguous() && x.is_writable() ? std::move(x) : x.copy();
}

}  // namespace numweft::autograd
