// Eigenvalues of a Hermitian matrix, by way of a real tridiagonal one.

#include "core/backend.h"
#include "linalg/blocked.h"
#include "linalg/spectral/spectral.h"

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

/// Reduces the matrices to tridiagonal form. The result holds that, and reflectors below it.
blocked::Reflectors reduced(const Tensor& given) {
  const int64_t n = rows_of(given);
  // The columns that one step should reduce, or 0 if a block should be reduced by products.
  const auto in_one_step = [](const Tensor& rest) {
    return capabilities_of(rest).queues_work
               ? backend_of(rest).widest_panel(PanelStep::kTridiagonalize, rest)
               : 0;
  };
  const int64_t width = in_one_step(given) > 0 ? n : n + 2 * kBlock;
  const Tensor work =
      empty_column_major(broadcast_to(columns(given, 0, 1), {count_of(given), n, width}));
  const Tensor a = columns(work, 0, n);
  copyto(a, given);
  if (width > n) copyto(columns(work, n), zeros({}, same_kind(work)));
  const Tensor side = empty({count_of(work), width, 1}, same_kind(work));
  for (int64_t first = 0; first < n - 1;) {
    const Tensor rest = columns(rows(a, first), first);
    const int64_t count = in_one_step(rest);
    if (count > 0) {
      blocked::step({PanelStep::kTridiagonalize, rest, rows(side, first), count});
    } else {
      reduce_block(columns(rows(work, first), first, n + 2 * std::min(kBlock, n - 1 - first)),
                   rows(side, first));
    }
    first += count > 0 ? count : kBlock;
  }
  return {a, rows(side, 0, n - 1)};
}

}  // namespace

Spectrum composed_eigh(const Tensor& a, bool wants_vectors) {
  const auto [packed, tau] = reduced(a);
  const EigResult found = tridiagonal_eigh(real_part(diagonal_row(packed)),
                                           real_part(diagonal_row(rows(packed, 1))), wants_vectors);
  if (!wants_vectors) return {found.eigenvalues};
  const Tensor vectors = converted(found.eigenvectors, a.dtype());
  blocked::Reflectors{rows(packed, 1), tau}.apply(rows(vectors, 1));
  return {found.eigenvalues, vectors};
}

}  // namespace numweft::linalg::spectral
