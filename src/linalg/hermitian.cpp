// Eigenvalues of a Hermitian matrix, by way of a real tridiagonal one.

#include "linalg/blocked.h"
#include "linalg/spectral.h"
#include "numweft/sorting.h"

namespace numweft::linalg::spectral {
namespace {

constexpr int64_t kBlock = 32;

/// Reduces the first `width` columns of `a`. The two-sided update of the rest is the sum of
/// v wᴴ + w vᴴ over these columns. It waits for the end, and is made up for until then.
void reduce_block(const Tensor& a, const Tensor& tau, int64_t width) {
  // The w go left from the middle and the v go right, so a flip puts each in its partner's place.
  const Tensor pairs = zeros({count_of(a), 2 * width, rows_of(a)}, same_kind(a)).mT();
  const Tensor is_first = eye(rows_of(a), 1, {0, bool_, a.device()});
  for (int64_t j = 0; j < width; ++j) {
    const Tensor waiting = columns(pairs, width - j, width + j);
    const Tensor column = columns(rows(a, j), j, j + 1);
    blocked::subtract_product(column, rows(waiting, j), flip(adjoint(rows(waiting, j, j + 1)), 1));
    const Tensor factor = rows(tau, j, j + 1);
    blocked::step({PanelStep::kHouseholder, rows(column, 1), factor});
    const Tensor below = rows(pairs, j + 1);
    const Tensor v = columns(below, width + j, width + j + 1);
    where(rows(is_first, 0, rows_of(v)), 1, rows(column, 1), {v});
    const Tensor vh = adjoint(v);
    // As the matrix is Hermitian, this is its product with v, and reads it along its columns.
    const Tensor y = adjoint(matmul(vh, columns(rows(a, j + 1), j + 1)));
    if (j > 0)
      blocked::subtract_product(y, rows(waiting, j + 1),
                                flip(adjoint(matmul(vh, rows(waiting, j + 1))), 1));
    y *= factor;
    fma(matmul(vh, y) * conjugated(factor) * -0.5, v, y,
        {columns(below, width - j - 1, width - j)});
  }
  const Tensor rest = rows(pairs, width);
  blocked::subtract_product(columns(rows(a, width), width), rest, adjoint(flip(rest, 2).copy()));
}

EigResult reduced_eigh(const Tensor& scaled, bool wants_vectors) {
  const int64_t n = rows_of(scaled);
  const Tensor a = column_major(scaled);
  const Tensor tau = empty({count_of(a), n - 1, 1}, same_kind(a));
  for (int64_t first = 0; first < n - 1; first += kBlock) {
    reduce_block(columns(rows(a, first), first), rows(tau, first), std::min(kBlock, n - 1 - first));
  }
  EigResult result = tridiagonal_eigh(real_part(diagonal_row(a)),
                                      real_part(diagonal_row(rows(a, 1))), wants_vectors);
  if (wants_vectors) {
    result.eigenvectors = converted(result.eigenvectors, a.dtype());
    blocked::Reflectors{rows(a, 1), tau}.apply(rows(result.eigenvectors, 1));
  }
  return result;
}

}  // namespace

EigResult jacobi_eigh(const Tensor& a) {
  const int64_t n = rows_of(a);
  const Tensor work = concat({a.mT(), identity(a, n)}, 2).mT();
  blocked::step({PanelStep::kDiagonalize, work});
  return {real_part(diagonal_row(work)), rows(work, n)};
}

EigResult eigh(const Tensor& a, bool wants_vectors) {
  const Tensor unit = unit_of(a);
  const bool is_small = rows_of(a) <= kJacobiSide;
  const EigResult found = is_small ? jacobi_eigh(a / unit) : reduced_eigh(a / unit, wants_vectors);
  // One element that is not finite leaves no eigenvalue defined.
  const Tensor values =
      sort(found.eigenvalues) * where(all(isfinite(a), {{1, 2}, true}), unit, NAN);
  if (!wants_vectors) return {values, {}};
  return {values, is_small ? take_along_axis(found.eigenvectors, argsort(found.eigenvalues), 2)
                           : found.eigenvectors};
}

}  // namespace numweft::linalg::spectral
