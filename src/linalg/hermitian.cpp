// Eigenvalues of a Hermitian matrix, by way of a real tridiagonal one.

#include "linalg/blocked.h"
#include "linalg/spectral.h"
#include "numweft/sorting.h"

namespace numweft::linalg::spectral {
namespace {

constexpr int64_t kBlock = 16;

/// Tridiagonalises one block of columns, as LAPACK's latrd does, and updates the rest. `work` is
/// the square matrix, followed by two columns of workspace for each column of the block.
void reduce_block(const Tensor& work, const Tensor& side) {
  const int64_t n = rows_of(work);
  const int64_t width = (columns_of(work) - n) / 2;
  for (int64_t j = 0; j < width; ++j) {
    blocked::step({PanelStep::kReduceColumn, work, side, j});
    const Tensor below = rows(work, j + 1);
    const int64_t v = n + 2 * j;
    matmul(adjoint(columns(below, v, v + 1)), columns(below, j + 1, v),
           {rows(side, j + 1, v).mT()});
  }
  blocked::step({PanelStep::kReduceColumn, work, side, width});
  const Tensor pairs = columns(rows(work, width), n);
  const Tensor partners = flip(adjoint(pairs).reshape({count_of(work), width, 2, n - width}), 2);
  blocked::subtract_product(columns(rows(work, width), width, n), pairs,
                            partners.reshape(pairs.mT().shape()));
}

EigResult reduced_eigh(const Tensor& scaled, bool wants_vectors) {
  const int64_t n = rows_of(scaled);
  const Tensor work = column_major(pad(scaled, {{0, 0}, {0, 0}, {0, 2 * kBlock}}));
  const Tensor side = empty({count_of(work), columns_of(work), 1}, same_kind(work));
  for (int64_t first = 0; first < n - 1; first += kBlock)
    reduce_block(columns(rows(work, first), first, n + 2 * std::min(kBlock, n - 1 - first)),
                 rows(side, first));
  const Tensor a = columns(work, 0, n);
  const Tensor tau = rows(side, 0, n - 1);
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

Spectrum composed_eigh(const Tensor& a, bool wants_vectors) {
  const bool is_small = rows_of(a) <= kJacobiSide;
  const auto [values, vectors] = is_small ? jacobi_eigh(a) : reduced_eigh(a, wants_vectors);
  if (!wants_vectors) return {sort(values)};
  return {sort(values), is_small ? take_along_axis(vectors, argsort(values), 2) : vectors};
}

}  // namespace numweft::linalg::spectral
