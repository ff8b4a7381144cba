#pragma once

// A shadow is a derivative that is stored with the strides of its root. Each view of the root then
// corresponds to the same view of the shadow, so views, and writes through them, are differentiated
// by their layouts alone.

#include "core/storage.h"

namespace numweft::autograd {

/// Zeros with the shape and strides of `root`, and a leading axis of size `batch` if that is given.
Tensor zero_shadow(const TensorData& root, std::optional<int64_t> batch = {});
/// `x` if it has the strides of `root`, and otherwise a copy that has.
Tensor as_shadow(const Tensor& x, const TensorData& root);
/// The elements of `shadow` that are to it as `view` is to `root`.
Tensor view_of_shadow(const Tensor& shadow, const Layout& root, const Layout& view);
/// The cotangent of a view, summed over the axes along which the view is a broadcast.
Tensor summed_over_repeats(const Tensor& cotangent, const Layout& view);
/// The cotangent of a root, from that of a view of it which is not a broadcast.
Tensor spread_over_root(const Tensor& cotangent, const TensorData& root, const Layout& view);
/// A few views that together cover the elements of a dense `root` outside `view`. `view` must have
/// no element twice.
std::vector<Layout> views_around(const Layout& view, const Layout& root);

/// Whether the view is each element of the root, in its place.
bool is_whole(const Layout& view, const Layout& root);
/// Whether the layout's elements fill a range of memory with neither gaps nor repeats.
bool is_dense(const Layout& layout);
/// `x` if it is dense, and otherwise a copy.
Tensor dense(const Tensor& x);
/// A copy that broadcasts to `x`, with a size of 1 wherever `x` is a broadcast.
Tensor copy_without_repeats(const Tensor& x);
/// `x` if it is contiguous and nothing else refers to its memory, and otherwise a copy.
Tensor exclusive(Tensor&& x);

}  // namespace numweft::autograd
