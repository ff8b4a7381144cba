#pragma once

// The basic operation behind everything that computes each element from a formula.

#include <span>
#include <string_view>

#include "core/apply.h"
#include "core/primitives.h"
#include "ir/formula.h"

namespace numweft {

/// Where one input of a formula comes from.
struct MapArgument {
  Access::Kind kind;
  ElementBits scalar{};
  int axis = 0;

  /// The next of the call's tensors.
  static MapArgument tensor() { return {Access::Kind::kMemory}; }
  static MapArgument value(const ElementBits& bits) { return {Access::Kind::kScalar, bits}; }
  /// The element's index along `axis`.
  static MapArgument index(int axis) { return {Access::Kind::kIndex, {}, axis}; }
};

struct MapAttributes {
  const ir::Formula* formula;
  /// Of the results. Every tensor broadcasts to it.
  Dims shape;
  InlineVector<MapArgument, kMaxOperands> arguments{};
  /// The device, if no tensor says it.
  Backend* backend = nullptr;
  /// For a formula over rows, a bit for each axis that a row runs along.
  uint32_t row_axes = 0;
};

Tensor apply_map(std::string_view name, const MapAttributes& attributes,
                 std::span<const Tensor> tensors = {}, const Tensor* out = nullptr);

/// For a formula over rows.
Tensors apply_rows(std::string_view name, const MapAttributes& attributes,
                   std::span<const Tensor> tensors);

/// Refuses an `out` that a result of this shape and dtype cannot be stored in.
void check_out(std::string_view name, const Dims& shape, DType dtype, const Tensor& out);

}  // namespace numweft
