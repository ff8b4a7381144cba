#pragma once

// The algorithms behind eigh and svd. Their tensors carry no transform tags, and are not empty.
// Eigenvalues and singular values are returned as a row.

#include "linalg/matrices.h"
#include "primitives/linalg/spectrum.h"

namespace numweft::linalg::spectral {

/// Only the lower triangle of `a` is read.
EigResult eigh(const Tensor& a, bool wants_vectors);

/// `a` is tall or square. The result's `vh` holds V, not Vᴴ.
SvdResult svd(const Tensor& a, bool wants_vectors);

/// Runs the `spectrum` primitive, or its stand-in.
Spectrum spectrum_of(const SpectrumTask& task);

// The functions below serve back ends that decline the `spectrum` primitive, and take square
// matrices that are scaled as for it. Each takes a fixed number of steps, so nothing is read back.

Spectrum composed_eigh(const Tensor& a, bool wants_vectors);
Spectrum composed_svd(const Tensor& a, bool wants_vectors);

/// Solves the real symmetric tridiagonal matrix with diagonal `d` and off-diagonal `e`, both rows.
EigResult tridiagonal_eigh(const Tensor& d, const Tensor& e, bool wants_vectors);

}  // namespace numweft::linalg::spectral
