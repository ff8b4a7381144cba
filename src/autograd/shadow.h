#pragma once

// A derivative that has the strides of its root has the same views. So views and writes through
// them are differentiated by their layouts alone.

#include "core/storage.h"

namespace numweft::autograd {

/// Zeros with the shape and strides of `root`, after `batch` of them if that is given.
Tensor zero_shadow(const TensorData& root, std::optional<int64_t> batch = {});
/// `x` if it has the strides of `root`, and otherwise a copy that has.
Tensor as_shadow(const Tensor& x, const TensorData& root);
/// The elements of `shadow` that are to it as `view` is to `root`.
Tensor view_of_shadow(const Tensor& shadow, const Layout& root, const Layout& view);
/// The cotangent of a root, from that of a view of it.
Tensor spread_over_root(Tensor cotangent, const TensorData& root, Layout view);

/// Whether the view is each element of the root, in its place.
bool is_whole(const Layout& view, const Layout& root);
/// `x` if it has neither gaps nor repeats, and otherwise a copy.
Tensor dense(const Tensor& x);
/// `x` if it is contiguous and nothing else refers to its memory, and otherwise a copy.
Tensor exclusive(Tensor&& x);

}  // namespace numweft::autograd
