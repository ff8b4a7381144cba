#pragma once

// The vectors of a tridiagonal or bidiagonal matrix, by divide and conquer.

#include "backends/cpu/linalg/band_iteration.h"
#include "primitives/matmul.h"

namespace numweft::cpu {

/// One side of a band's decomposition. All three are real square matrices with contiguous rows.
struct BandVectors {
  /// These start as zeros, and end as a vector in each row.
  Matrices vectors;
  /// Working memory, for a merge's weights and for its copy of the halves' vectors.
  Matrices weights;
  Matrices halves;
};

/// Leaves the values on the diagonal, unsorted. A symmetric matrix has no `right`. Returns false if
/// the iteration on a small block does not converge.
bool divide_and_conquer(Band& band, const BandVectors& left, const BandVectors* right);

}  // namespace numweft::cpu
