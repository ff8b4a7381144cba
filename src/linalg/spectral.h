#pragma once

// The algorithms behind eigh and svd. Their tensors have no marks, and are not empty. Values are a
// row.

#include "linalg/matrices.h"
#include "primitives/spectrum.h"

namespace numweft::linalg::spectral {

/// `a` is Hermitian in both triangles.
EigResult eigh(const Tensor& a, bool wants_vectors);

/// `a` is not wide. The result has V in the place of Vᴴ.
SvdResult svd(const Tensor& a, bool wants_vectors);

// The rest stands in for a back end's `spectrum`, and takes squares that are scaled as for that.
// Each takes a fixed number of steps, so nothing is read back.

Spectrum composed_eigh(const Tensor& a, bool wants_vectors);
Spectrum composed_svd(const Tensor& a, bool wants_vectors);

/// Up to this side, Jacobi's rotations do a whole matrix in one launch.
inline constexpr int64_t kJacobiSide = 16;

/// The values are in no order.
EigResult jacobi_eigh(const Tensor& a);

/// Of the real symmetric matrix that has the row `d` on its diagonal and the row `e` beside it.
EigResult tridiagonal_eigh(const Tensor& d, const Tensor& e, bool wants_vectors);

}  // namespace numweft::linalg::spectral
