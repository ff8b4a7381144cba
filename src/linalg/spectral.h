#pragma once

// The algorithms behind eigh and svd. Their tensors carry no transform tags, and are not empty.
// Eigenvalues and singular values are returned as a row.

#include "linalg/matrices.h"
#include "primitives/linalg/spectrum.h"

namespace numweft::linalg::spectral {

/// `a` is Hermitian in both triangles.
EigResult eigh(const Tensor& a, bool wants_vectors);

/// `a` is tall or square. The result's `vh` holds V, not Vᴴ.
SvdResult svd(const Tensor& a, bool wants_vectors);

// The functions below serve back ends that decline the `spectrum` primitive, and take square
// matrices that are scaled as for it. Each takes a fixed number of steps, so nothing is read back.

Spectrum composed_eigh(const Tensor& a, bool wants_vectors);
Spectrum composed_svd(const Tensor& a, bool wants_vectors);

/// Up to this side, Jacobi's method solves a whole matrix in one launch.
inline constexpr int64_t kJacobiSide = 16;

/// Jacobi's method. The eigenvalues are not sorted.
EigResult jacobi_eigh(const Tensor& a);

/// Solves the real symmetric tridiagonal matrix with diagonal `d` and off-diagonal `e`, both rows.
EigResult tridiagonal_eigh(const Tensor& d, const Tensor& e, bool wants_vectors);

}  // namespace numweft::linalg::spectral
