// Arithmetic on shapes, strides and axes.

#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

#include "numweft/core/dtype.h"
#include "numweft/core/shape.h"

namespace numweft {

using detail::InlineVector;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The smallest power of two that is at least `count`.
constexpr int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

/// `shape` must have passed `check_shape`, so that the product cannot overflow.
inline int64_t element_count(const Dims& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

/// Refuses negative sizes, and shapes whose bytes cannot be counted in 63 bits.
void check_shape(std::string_view operation, const Dims& shape, DType dtype);

inline Dims joined(Dims first, const Dims& second) {
  first.append(second.span());
  return first;
}

Dims contiguous_strides(const Dims& shape);

/// Widens `shape` to what it and `other` broadcast to. False if they do not fit.
bool broadcast_into(Dims& shape, const Dims& other);

bool broadcasts_to(const Dims& shape, const Dims& target);

/// The strides with which an array appears to have the shape `target`.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

/// The strides that give the same elements another shape, if there are any.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target);

/// The offsets of the lowest and highest elements from the first one.
struct Extent {
  int64_t lowest = 0;
  int64_t highest = 0;
};
Extent extent_of(const Dims& shape, const Dims& strides);

/// Whether two indices may lead to one element.
bool may_overlap_itself(const Dims& shape, const Dims& strides);

/// The offset of the element that comes at `position` in row-major order.
inline int64_t offset_at(int64_t position, const Dims& shape, const Dims& strides) {
  int64_t offset = 0;
  for (int d = shape.size() - 1; d > 0; --d) {
    offset += position % shape[d] * strides[d];
    position /= shape[d];
  }
  return shape.empty() ? 0 : offset + position * strides[0];
}

/// Checks that `axis` is in range, and converts a negative one to its position from the front.
int normalize_axis(std::string_view operation, int64_t axis, int ndim);

/// A bit for each axis that is named. Naming one twice is a ValueError.
uint32_t axis_mask(std::string_view operation, const Axes& axes, int ndim);

/// The permutation that moves the axes in `mask` after the others.
Dims axes_last(int ndim, uint32_t mask);
Dims permuted(const Dims& dims, const Dims& order);
/// The order that undoes `order`.
Dims inverse_of(const Dims& order);

constexpr bool has_axis(uint32_t mask, int axis) { return (mask >> axis & 1) != 0; }

}  // namespace numweft
