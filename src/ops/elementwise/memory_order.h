#pragma once

// Results that keep the order in memory of their operands. A basic operation's results are always
// contiguous, so it is applied to permuted views, and its results are permuted back. Its
// derivatives then run in that order too.

#include "ops/elementwise/map_operation.h"

namespace numweft {

/// Whether an array of [batch, channels, positions...] is a contiguous one of [batch, positions...,
/// channels] with its axes permuted, and is not contiguous itself.
bool is_channels_last(const Layout& layout);
inline bool is_channels_last(const Tensor& x) { return is_channels_last(x.internal().layout); }

/// The permutation that moves axis 1 to the end.
inline Dims channels_last_order(int ndim) { return axes_last(ndim, 0b10); }
/// The permutation that sorts the axes by decreasing stride. Those of size 1 stay where they are.
Dims memory_order(const Layout& layout);

// What these become when the axes of a call are permuted by `order`.
uint32_t permuted_axes(uint32_t axes, const Dims& order);
MapArguments permuted_arguments(MapArguments arguments, const Dims& order);
MapAttributes permuted_map(MapAttributes map, const Dims& order);

/// Like `apply_formula`, but the results are contiguous after they are permuted by `order`.
Tensors apply_formula_in_order(std::string_view name, const MapAttributes& map,
                               std::span<const Tensor> tensors, const Dims& order);

/// Like `apply_map`, but the result is channels-last if it has two or three spatial axes, and an
/// operand of its shape is channels-last.
Tensor apply_map_keeping_layout(std::string_view name, const MapAttributes& map,
                                std::span<const Tensor> tensors);

}  // namespace numweft
