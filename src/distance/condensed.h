#pragma once

// The condensed form of a matrix is the vector of its elements above the diagonal, row by row.
// These take stacks, and `name` is a literal.

#include "numweft/tensor.h"

namespace numweft::distance {

/// Where the elements of a row start in the condensed form of a matrix with these columns.
template <class Integers>
Integers pairs_before(const Integers& row, int64_t columns) {
  return (row * (2 * columns - 1 - row)) >> 1;
}

/// The height of a block of rows that is worth its launches, and is small beside a large matrix.
int64_t rows_at_a_time(int64_t rows, int64_t columns);

/// The condensed form of a square or wide matrix.
Tensor condensed(std::string_view name, const Tensor& matrix);
/// Expands a condensed form to a symmetric matrix with zeros on its diagonal.
Tensor symmetric_matrix(std::string_view name, const Tensor& pairs, int64_t side);

}  // namespace numweft::distance
