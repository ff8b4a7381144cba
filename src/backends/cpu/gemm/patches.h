#pragma once

#include "primitives/access.h"
#include "primitives/matmul.h"

namespace numweft::cpu {

/// Some rows and columns of a matrix.
struct Rectangle {
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;

  Rectangle transposed() const { return {column, row, columns, rows}; }
};

/// Writes a part of the matrix of patches as contiguous rows. `images` is at one item of its batch.
void gather_patches(std::byte* to, const Matrices& images, const Patches& patches,
                    const Rectangle& part);

/// One filter's sums over one image, of float32 or float64, for a range of places in the output.
struct Sliding {
  Matrices filter;
  Matrices image;
  Patches patches;
  int64_t channels;
  int64_t first;
  int64_t count;
  void* sums;
};

void slide(const Sliding& task);

}  // namespace numweft::cpu
