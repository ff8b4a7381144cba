#pragma once

// The vectors of a tridiagonal or bidiagonal matrix, by divide and conquer.

#include "backends/cpu/linalg/band_iteration.h"
#include "primitives/matmul.h"

namespace numweft::cpu {

/// Leaves the values on the diagonal, unsorted, and their vectors in the rows of `left` and
/// `right`. Those are real, square, and start as zeros. A symmetric matrix has no `right`. Returns
/// false if the iteration on a small block does not converge.
bool divide_and_conquer(Band& band, const Matrices& left, const Matrices* right);

}  // namespace numweft::cpu
