#pragma once

// Large factorisations on the host's threads. Recursion alone would leave all but one of them idle
// during each panel. Here a matrix is cut into blocks of columns, and each task on a block is one
// thread's work. The blocks follow from the shape alone, so threads do not change the bits.
//
// Each function does what its namesake in `blocked` does, or returns false if the matrices are
// small, many, or on a GPU.

#include "linalg/blocked.h"

namespace numweft::linalg::column_blocks {

/// It leaves `a` alone, and fills `l` with the factor and zeros.
bool cholesky(const Tensor& a, const Tensor& l);
bool lu(const Tensor& a, const Tensor& pivots, int64_t origin);
bool householder(const Tensor& a, const Tensor& tau);
bool substitute(const Tensor& a, const Tensor& x, bool is_lower, bool is_unit);
/// Fills `x` with the inverse of the matrix that has these LU factors and pivots.
bool invert(const Tensor& lu, const Tensor& pivots, const Tensor& x);
/// With `is_identity`, the zeros of `x` are skipped.
bool apply(const blocked::Reflectors& q, const Tensor& x, bool is_identity);

}  // namespace numweft::linalg::column_blocks
