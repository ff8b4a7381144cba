#pragma once

// The algorithms behind eigh and svd. Each takes a fixed number of steps, so nothing is read back.
// Their tensors have no marks, and are not empty. Values are a row.

#include "linalg/matrices.h"

namespace numweft::linalg::spectral {

/// Up to this side, Jacobi's rotations do a whole matrix in one launch.
inline constexpr int64_t kJacobiSide = 16;

/// The elements are at most about 1. The values are in no order.
EigResult jacobi_eigh(const Tensor& a);

/// Of the real symmetric matrix that has the row `d` on its diagonal and the row `e` beside it.
EigResult tridiagonal_eigh(const Tensor& d, const Tensor& e, bool wants_vectors);

/// `a` is Hermitian in both triangles.
EigResult eigh(const Tensor& a, bool wants_vectors);

/// `a` is not wide. The result has V in the place of Vᴴ.
SvdResult svd(const Tensor& a, bool wants_vectors);

}  // namespace numweft::linalg::spectral
