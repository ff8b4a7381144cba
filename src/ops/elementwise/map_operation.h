#pragma once

// The basic operation behind everything that computes each element from a formula.

#include <span>
#include <string_view>

#include "core/apply.h"
#include "ir/formula.h"
#include "primitives/access.h"

namespace numweft {

/// How a fused kernel steps through an index or a lookup, over the shape of its call. The tensor of
/// a lookup is a vector of all the memory that it may read, and `offset` counts from its start.
/// Only `compile` makes these, after all transforms, so no derivative or batching rule sees one.
struct Placement {
  Dims strides{};
  int64_t offset = 0;
  /// As in `Lookup`.
  int displaced_by = -1;
  int64_t unit = 0;
  /// Set for a gather's indices, with the name that their error gives. Their tensor is as usual.
  IndexRule rule{};
  std::string_view name{};
};

/// Where one input of a formula comes from.
struct MapArgument {
  Access::Kind kind;
  ElementBits scalar{};
  int axis = 0;
  const Placement* placement = nullptr;

  /// The next of the call's tensors.
  static MapArgument tensor() { return {Access::Kind::kMemory}; }
  static MapArgument value(const ElementBits& bits) { return {Access::Kind::kScalar, bits}; }
  /// The element's index along `axis`.
  static MapArgument index(int axis) { return {Access::Kind::kIndex, {}, axis}; }

  bool is_tensor() const { return kind == Access::Kind::kMemory; }
  friend bool operator==(const MapArgument&, const MapArgument&) = default;
};
using MapArguments = InlineVector<MapArgument, kMaxOperands>;

/// An argument, with its tensor if it is one.
struct Source {
  MapArgument argument = MapArgument::tensor();
  Tensor tensor{};
};
using Sources = std::vector<Source>;

Sources sources_of(const MapArguments& arguments, std::span<const Tensor> tensors);
/// The inverse of `sources_of`.
std::pair<MapArguments, Tensors> split_sources(const Sources& sources);
/// Appends an Access for each input of `formula`, broadcast to `shape`. It gives the checks of any
/// indices among them, which can be deferred once the kernel is launched.
IndexChecks add_accesses(Accesses& accesses, const ir::Formula& formula,
                         const MapArguments& arguments, std::span<const Tensor> tensors,
                         const Dims& shape);
/// `indices`, broadcast to `shape`, for the kernel to check. That check is added to `checks`.
Access checked_indices(std::string_view name, const Tensor& indices, const Dims& shape,
                       const IndexRule& rule, IndexChecks& checks);
/// Adjusts index arguments for a shape that has gained a leading batch axis.
MapArguments behind_batch(MapArguments arguments);

struct MapAttributes {
  const ir::Formula* formula;
  /// The shape that the formula is evaluated over. Every tensor broadcasts to it.
  Dims shape;
  MapArguments arguments{};
  /// The results' back end, for a call that has no tensors to take it from.
  Backend* backend = nullptr;
  /// For a formula over rows, a bit for each axis that a row runs along.
  uint32_t row_axes = 0;
  /// A bit for each output that is the same all along a row, and has a size of 1 there.
  uint32_t per_row_outputs = 0;
  /// If set, its `reverse` and `reads` take the place of those that follow from the formula. A norm
  /// or a loss can then reuse the statistics of its forward pass.
  const Derivatives* custom_reverse = nullptr;

  friend bool operator==(const MapAttributes&, const MapAttributes&) = default;
};

extern const Operation kMap;
extern const Operation kRows;
extern const Derivatives kMapDerivatives;

Tensor apply_map(std::string_view name, const MapAttributes& attributes,
                 std::span<const Tensor> tensors = {}, const Tensor* out = nullptr);

/// Like `apply_map`, but the formula may have several outputs, or be a formula over rows.
Tensors apply_formula(std::string_view name, const MapAttributes& attributes,
                      std::span<const Tensor> tensors);

/// Refuses an `out` that a result of this shape and dtype cannot be stored in.
void check_out(std::string_view name, const Dims& shape, DType dtype, const Tensor& out);

}  // namespace numweft
