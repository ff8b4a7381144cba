// QDWH-SVD: the singular value decomposition from the eigenvectors of the Hermitian polar factor.
// The unitary factor comes from the QR-based dynamically weighted Halley iteration of Nakatsukasa,
// Bai and Gygi.

#include <cmath>

#include "linalg/blocked.h"
#include "linalg/spectral/spectral.h"
#include "numweft/random.h"
#include "numweft/sorting.h"

namespace numweft::linalg::spectral {
namespace {

/// An orthogonal matrix that is random, but the same in each call.
Tensor mixing_for(const Tensor& a) {
  const int64_t n = columns_of(a);
  const Tensor draws =
      random::default_rng(0, a.device()).standard_normal({1, n, n}, {real_dtype(a.dtype())});
  const Tensor q = empty_like(draws);
  blocked::Reflectors::of(draws.mT()).form(q);
  return broadcast_to(converted(q, a.dtype()), a.shape());
}

/// x (I + c xᴴ x)⁻¹.
Tensor damped(const Tensor& x, double c, const Tensor& mixing) {
  // For a larger c, forming I + c xᴴ x would lose too many digits, so QR replaces Cholesky.
  constexpr double kMostForCholesky = 100;
  const int64_t n = columns_of(x);
  if (c > kMostForCholesky) {
    // Q spans the columns of [√c x; I]. Mixing the columns at random stands in for column pivoting:
    // it keeps the rounding errors of the large rows out of the small ones.
    const Tensor stacked =
        row_major(concat({matmul(mixing, x.mT()) * std::sqrt(c), mixing}, 2)).mT();
    const Tensor q = empty_like(stacked);
    blocked::Reflectors::of(stacked).form(q);
    return matmul(rows(q, 0, n), adjoint(rows(q, n))) / std::sqrt(c);
  }
  // The transposed system is solved, because its matrix is column-major without a copy.
  const Tensor l = fma(matmul(adjoint(x), x), c, identity(x, n)).mT();
  blocked::cholesky(l);
  const Tensor y = row_major(x.mT());
  blocked::substitute(l, y, true, false);
  blocked::substitute(adjoint(l), y, false, false);
  return y.mT();
}

/// The unitary polar factor. The iteration takes every singular value above rounding level to 1.
Tensor unitary_factor(const Tensor& a) {
  const Tensor length = sqrt(square(abs(a)).sum({1, 2}, true));
  Tensor x = a / where(length == 0, 1, length);
  const Tensor mixing = mixing_for(a);
  for (double least = epsilon_of(a) / 8; 1 - least > 2 * epsilon_of(a);) {
    const double squared = least * least;
    const double d = std::cbrt(4 * (1 - squared) / (squared * squared));
    const double root = std::sqrt(1 + d);
    const double linear = root + std::sqrt(8 - 4 * d + 8 * (2 - squared) / (squared * root)) / 2;
    const double cubic = (linear - 1) * (linear - 1) / 4;
    const double c = linear + cubic - 1;
    x = fma(x, cubic / c, damped(x, c, mixing) * (linear - cubic / c));
    least *= (linear + cubic * squared) / (1 + c * squared);
  }
  return x;
}

/// The columns of its `u` are parallel to those of U only where the singular value is above
/// rounding level.
SvdResult polar_svd(const Tensor& a, bool wants_vectors) {
  const Tensor unitary = unitary_factor(a);
  const EigResult found = eigh(hermitian_part(matmul(adjoint(unitary), a)), wants_vectors);
  if (!wants_vectors) return {{}, abs(found.eigenvalues), {}};
  const Tensor v = flip(found.eigenvectors, 2).copy();
  return {matmul(unitary, v), abs(found.eigenvalues), v};
}

}  // namespace

Spectrum composed_svd(const Tensor& a, bool wants_vectors) {
  const auto [directions, lengths, v] = polar_svd(a, wants_vectors);
  const Tensor values = sort(lengths, {.descending = true});
  if (!wants_vectors) return {values};
  // QR keeps the directions of the accurate columns, and replaces the others so that U is
  // orthonormal.
  const auto reflectors = blocked::Reflectors::of(column_major(directions));
  const Tensor u = empty(a.shape(), same_kind(a));
  reflectors.form(u);
  where(real_part(diagonal_row(reflectors.packed)) < 0, -u, u, {u});
  return {values, u, v};
}

}  // namespace numweft::linalg::spectral
