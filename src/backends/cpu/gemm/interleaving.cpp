#include "backends/cpu/gemm/interleaving.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/strided_copy.h"

namespace numweft::cpu {
namespace {

/// For columns that are contiguous, where the groups are already whole.
void transpose_groups(std::byte* panel, int64_t width, std::byte* b, int64_t column_bytes,
                      int64_t groups, int64_t columns) {
  if (std::bit_cast<uintptr_t>(b) % kGroupBytes == 0 && column_bytes % kGroupBytes == 0) {
    return strided_copy({panel, width, 1}, {b, 1, column_bytes / kGroupBytes}, groups, columns,
                        kGroupBytes);
  }
  constexpr int64_t kBand = 16;
  for (int64_t first = 0; first < groups; first += kBand) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t group = first; group < std::min(first + kBand, groups); ++group) {
        std::memcpy(panel + (group * width + column) * kGroupBytes,
                    b + column * column_bytes + group * kGroupBytes, kGroupBytes);
      }
    }
  }
}

}  // namespace

void interleave_groups(std::byte* panel, int64_t width, const Matrices& b, int64_t rows,
                       int64_t columns) {
  const int size = itemsize(b.dtype);
  const int terms = kGroupBytes / size;
  const int64_t transposed = b.row_stride == 1 ? rows / terms : 0;
  transpose_groups(panel, width, b.address(), b.column_stride * size, transposed, columns);
  for (int64_t row = transposed * terms; row < rows; row += terms) {
    std::byte* const to = panel + row * width * size;
    const int64_t count = std::min<int64_t>(terms, rows - row);
    if (count < terms) std::memset(to, 0, columns * kGroupBytes);
    strided_copy({to, terms, 1},
                 {b.address() + row * b.row_stride * size, b.column_stride, b.row_stride}, columns,
                 count, size);
  }
}

}  // namespace numweft::cpu
