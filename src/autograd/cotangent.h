#pragma once

// What travels along the edges of a backward pass. A loop over the rows of an array makes a
// cotangent for each row, and adding those in place keeps the pass linear in the array's size.

#include "core/storage.h"

namespace numweft::autograd {

/// Some of the elements of a root.
struct Part {
  explicit Part(const Tensor& view);

  /// The root's layout, dtype and device, without its storage.
  TensorData root;
  Layout view;
};

struct Cotangent {
  Tensor values;
  /// Whether the backward pass holds the only reference to `values`, and so may update them in
  /// place.
  bool is_own = false;
  /// If it is set, `values` are the cotangent of this part, and that of the rest is zero.
  const Part* part = nullptr;
};
/// One for each input or result of a node. An empty one is zero.
using Cotangents = std::vector<std::optional<Cotangent>>;

OptionalTensors values_of(const Cotangents& cotangents);
/// Wraps values that others may refer to, as cotangents that must not be updated in place.
Cotangents shared_cotangents(OptionalTensors values);

/// The values of a whole root's cotangent, with the strides of `root`, and safe to write to.
Tensor writable_shadow(const Cotangent& cotangent, const TensorData& root);
/// Adds `term`, which may cover only a part of a root, to `sum`, which always covers the whole
/// root.
void accumulate(std::optional<Cotangent>& sum, Cotangent term);

}  // namespace numweft::autograd
