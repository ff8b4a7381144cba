#pragma once

// Copies within the memory of the host.

#include <cstddef>
#include <cstdint>

namespace numweft {

/// Rows and columns of elements in memory. The strides count elements.
struct Grid {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// Copies between grids that do not overlap. Rows that are contiguous, repeat one element, or are
/// columns of the other grid move as vectors.
void strided_copy(const Grid& to, const Grid& from, int64_t rows, int64_t columns, int itemsize);

/// Writes `count` copies of the element at `value`.
void fill_elements(void* to, const void* value, int64_t count, int itemsize);

}  // namespace numweft
