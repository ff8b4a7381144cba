#include "autograd/shadow.h"

#include <algorithm>

#include "core/backend.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "ops/index_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::autograd {
namespace {

int64_t span_of(const Layout& layout) {
  const Extent extent = extent_of(layout.shape, layout.strides);
  return element_count(layout.shape) == 0 ? 0 : extent.highest - extent.lowest + 1;
}

/// `memory` is contiguous, and its last axis is as long as the root's span.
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

/// How to turn an array so that its row-major order is that of a layout's addresses.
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

Tensor spread_over_root(Tensor cotangent, const TensorData& root, Layout view) {
  if (cotangent.size() == 0) return zero_shadow(root);
  uint32_t repeated = 0;
  for (int d = 0; d < view.shape.size(); ++d)
    repeated |= view.strides[d] == 0 && view.shape[d] > 1 ? 1U << d : 0;
  if (repeated != 0) cotangent = cotangent.sum(axes_in(repeated), true);
  view.shape = cotangent.shape();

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

bool is_whole(const Layout& view, const Layout& root) {
  return view.shape == root.shape && view.offset == root.offset && has_same_strides(view, root);
}

Tensor dense(const Tensor& x) {
  const bool is_dense =
      span_of(x.internal().layout) == x.size() && !may_overlap_itself(x.shape(), x.strides());
  return is_dense ? x : x.copy();
}

Tensor exclusive(Tensor&& x) {
  const std::shared_ptr<TensorData>& data = x.shared_internal();
  const bool is_alone = data.use_count() == 1 &&
                        data->storage.use_count() == (data->root ? 2 : 1) &&
                        data->root.use_count() <= 1 && root_of(x).mark == nullptr;
  const bool is_all = x.size() == element_count(root_of(x).layout.shape);
  return is_alone && is_all && x.is_contiguous() && x.is_writable() ? std::move(x) : x.copy();
}

}  // namespace numweft::autograd
