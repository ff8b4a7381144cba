#pragma once

#include "core/primitives.h"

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

}  // namespace numweft::cpu
