#pragma once

// Differentiable factorisations and solves, on [batch, rows, columns] arrays. `name` is that of the
// public function, for error messages.

#include "linalg/routine.h"

namespace numweft::linalg {

// The flags of a solve.
inline constexpr uint32_t kUpper = 0;
inline constexpr uint32_t kLower = 1;
inline constexpr uint32_t kUnitDiagonal = 2;

/// A triangular solve. Neither this nor `solve_factored` checks for zeros on the diagonal.
Tensor solve_triangle(const Tensor& a, const Tensor& b, uint32_t flags);
/// Solves `a @ x = b`, given the LU factors of `a`. Derivatives flow through `a`, not the factors.
/// It may save work to say that `b` is the identity.
Tensor solve_factored(const Tensor& a, const LuFactor& factor, const Tensor& b,
                      bool is_identity = false);

/// The inverse. `x` may have any number of batch axes.
Tensor inverse_of(std::string_view name, const Tensor& x);

Tensor factor_cholesky(std::string_view name, const Tensor& a);
/// LU with partial pivoting. The pivots are returned as a column.
LuFactor factor_lu(std::string_view name, const Tensor& a);
/// Turns pivots into a permutation: a column with each row's number before the interchanges.
Tensor permutation_of(const Tensor& pivots, int64_t height);
/// The diagonal of U as a row, with each zero replaced by a value the size of a rounding error.
Tensor nonzero_pivots(const Tensor& lu);

/// QR of a tall or square matrix. `width` is the number of columns of Q: the width of `a`, its
/// height, or 0.
QrResult factor_qr(std::string_view name, const Tensor& a, int64_t width);
/// These return the values as a row. Without `wants_vectors`, the vectors are null tensors.
EigResult factor_eigh(std::string_view name, const Tensor& a, bool wants_vectors);
SvdResult factor_svd(std::string_view name, const Tensor& a, bool wants_vectors);

struct HermitianRoot {
  /// The square root of the matrix, with negative eigenvalues taken as zero.
  Tensor root;
  Tensor eigenvalues;
};
/// `x` may have any number of batch axes.
HermitianRoot hermitian_root(std::string_view name, const Tensor& x);

/// For a row of values, 1 / (values[j] - values[i]) at (i, j), and zeros on the diagonal.
Tensor inverse_gaps(const Tensor& values);

}  // namespace numweft::linalg
