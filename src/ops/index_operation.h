#pragma once

// The basic operations behind all indexing with arrays.

#include <string_view>

#include "core/apply.h"

namespace numweft {

enum class Bounds : uint8_t {
  /// Checked. A negative index counts from the end.
  kWrapping,
  /// Checked. A negative index is out of range.
  kFromZero,
  /// Made by the library: in range, and for a scatter all different. In a scatter with one index
  /// array, `IndexTask::kSkip` leaves an element out.
  kTrusted,
};

/// Which elements of an array are meant, and the shape in which they are laid out.
struct Selection {
  Dims shape{};
  /// For each of its dimensions, the axis of the array that it runs along, or -1.
  Dims walked{};
  /// The other axes of the array, and for each of them integers that broadcast to `shape`.
  Dims axes{};
  Tensors indices{};
  Bounds bounds = Bounds::kWrapping;

  void add_dimension(int64_t size, int walked_axis) {
    shape.push_back(size);
    walked.push_back(walked_axis);
  }

  /// As `take` selects.
  static Selection taking(const Tensor& x, const Tensor& indices, int axis, Bounds bounds);
  /// As `take_along_axis` selects.
  static Selection along(std::string_view name, const Tensor& x, const Tensor& indices,
                         int64_t axis, Bounds bounds);
};

Tensor gather(std::string_view name, const Tensor& x, const Selection& selection);

/// Writes into `x`. The values are broadcast and cast.
void scatter(std::string_view name, const Tensor& x, const Selection& selection,
             const Operand& values);

// For vectors, and for indices that the library has made.
Tensor gather_vector(const Tensor& x, const Tensor& indices);
void scatter_vector(const Tensor& x, const Tensor& indices, const Operand& values);

}  // namespace numweft
