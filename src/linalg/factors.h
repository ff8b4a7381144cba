#pragma once

// The routines, with their derivatives. `name` is the public function's.

#include "linalg/routine.h"

namespace numweft::linalg {

// The flags of a solve.
inline constexpr uint32_t kUpper = 0;
inline constexpr uint32_t kLower = 1;
inline constexpr uint32_t kUnitDiagonal = 2;

/// None of the solves looks for zeros on the diagonal.
Tensor solve_triangle(const Tensor& a, const Tensor& b, uint32_t flags);
/// `factor` is that of `a`, as a constant.
Tensor solve_factored(const Tensor& a, const LuFactor& factor, const Tensor& b);

/// For a stack of any rank.
Tensor inverse_of(std::string_view name, const Tensor& x);

Tensor factor_cholesky(std::string_view name, const Tensor& a);
/// The pivots are a column.
LuFactor factor_lu(std::string_view name, const Tensor& a);
/// A column with the old number of each row, after the exchanges.
Tensor permutation_of(const Tensor& pivots, int64_t height);
/// The diagonal of U as a row, with a rounding error in the place of each zero.
Tensor nonzero_pivots(const Tensor& lu);

/// The matrix is not wide. `width` is that of Q: its own, its height, or 0.
QrResult factor_qr(std::string_view name, const Tensor& a, int64_t width);
/// The values are a row. Vectors that are not wanted hold no array.
EigResult factor_eigh(std::string_view name, const Tensor& a, bool wants_vectors);
SvdResult factor_svd(std::string_view name, const Tensor& a, bool wants_vectors);

struct HermitianRoot {
  /// Of the matrix without its negative eigenvalues.
  Tensor root;
  Tensor eigenvalues;
};
/// For a stack of any rank.
HermitianRoot hermitian_root(std::string_view name, const Tensor& x);

/// For a row of values, 1 / (values[j] - values[i]) at (i, j), and zeros on the diagonal.
Tensor inverse_gaps(const Tensor& values);

}  // namespace numweft::linalg
