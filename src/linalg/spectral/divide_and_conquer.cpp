// Cuppen's divide-and-conquer method for a symmetric tridiagonal matrix. All the merges of one
// level are one batch, of rank-one updates and then of products.

#include "core/backend.h"
#include "linalg/formulas.h"
#include "linalg/spectral/spectral.h"
#include "primitives/linalg/panel.h"
#include "primitives/linalg/rank_one_update.h"

namespace numweft::linalg::spectral {
namespace {

using ir::Value;

constexpr int64_t kLargestLeaf = 16;
constexpr int64_t kSmallestToFlush = 64;

/// The diagonal is padded with this many units, which sorts last: it exceeds every eigenvalue of a
/// tridiagonal matrix whose elements are under 2 units.
constexpr double kPadding = 8;

/// The matrix in units, padded to `whole` rows. Row 0 has the diagonal, and row 1 the element
/// before each of those. One more column holds the zero after the last.
std::pair<Tensor, Tensor> scaled_band(const Tensor& d, const Tensor& e, int64_t whole) {
  const int64_t n = columns_of(d);
  const Tensor band = zeros({count_of(d), 2, whole + 1}, same_kind(d));
  copyto(columns(rows(band, 0, 1), 0, n), d);
  copyto(columns(rows(band, 1), 1, n), e);
  const Tensor unit = unit_or_nan(band);
  fill("scale_band", band, {band, unit},
       [](const Element& x) {
         const Value is_padding = (x.row == 0) & (x.column >= ir::cast(x.inputs[2], int32));
         return ir::select(is_padding, kPadding, x.inputs[0] / x.inputs[1]) * 0.5;
       },
       {static_cast<double>(n)});
  return {band, unit};
}

/// Tears the matrix into diagonal blocks of side `leaf`, and solves them. The elements between
/// blocks are subtracted from the diagonal, and return as the merges' rank-one updates.
Spectrum solve_leaves(const Tensor& band, int64_t leaf) {
  const int64_t whole = columns_of(band) - 1;
  const auto by_leaves = [&](int64_t line, int64_t first) {
    return columns(rows(band, line, line + 1), first, first + whole)
        .reshape({count_of(band), whole / leaf, leaf, 1});
  };
  const Tensor leaves = empty({count_of(band), whole / leaf, leaf, leaf}, same_kind(band));
  fill("leaves", leaves, {by_leaves(0, 0), by_leaves(1, 0), by_leaves(1, 1)},
       [](const Element& x) {
         const Value before = x.inputs[1];
         const Value after = x.inputs[2];
         const Value diagonal =
             x.inputs[0] - ir::select(x.row == 0, ir::abs(before), 0) -
             ir::select(x.row == ir::cast(x.inputs[3], int32), ir::abs(after), 0);
         const Value beside =
             ir::select(x.column == x.row - 1, before, ir::select(x.column == x.row + 1, after, 0));
         return ir::select(x.row == x.column, diagonal, beside);
       },
       {static_cast<double>(leaf - 1)});
  return spectrum_of({leaves.reshape({-1, leaf, leaf}), true, true});
}

/// Undoes the scaling of the eigenvalues. What the perturbations alone have made becomes zero.
Tensor scaled_back(const Tensor& x, double hair, const Tensor& unit) {
  Tensor result = empty(x.shape(), same_kind(x));
  fill("scale_back", result, {x, unit},
       [](const Element& e) {
         return ir::select(ir::abs(e.inputs[0]) < e.inputs[2], 0, e.inputs[0] * 2) * e.inputs[1];
       },
       {hair});
  return result;
}

/// Products of small elements soon near the end of the range, where the next product is slow: a CPU
/// meets subnormal numbers, and a GPU cannot split float32 into narrower parts.
void flush_negligible(const Tensor& vectors) {
  fill("flush", vectors, {vectors},
       [](const Element& e) {
         return ir::select(ir::abs(e.inputs[0]) < e.inputs[1], 0, e.inputs[0]);
       },
       {rank_one::hair_for(vectors.dtype(), columns_of(vectors))});
}

/// Merges each two neighbouring blocks, of which `links` has the elements in between. `vectors` may
/// have only their first and last rows.
Spectrum merged(const Spectrum& halves, const Tensor& links, bool wants_vectors) {
  const int64_t merges = links.size();
  const int64_t half = columns_of(halves.values);
  const int64_t height = rows_of(halves.left);
  const Tensor work = empty({merges, rank_one::kLines, 2 * half}, same_kind(links));
  const auto line = [&](int64_t number) { return rows(work, number, number + 1); };
  // z is the last row of the first block's vectors, and then the first row of the second's.
  const Dims by_link{count_of(links), merges / count_of(links), 2, half};
  const Tensor seam = rows(halves.left.reshape({merges, 2 * height, half}), height - 1, height + 1);
  copyto(line(rank_one::kPoles).reshape({merges, 2, half}),
         halves.values.reshape({merges, 2, half}));
  fill("coupling", line(rank_one::kZ).reshape(by_link),
       {seam.reshape(by_link), links.reshape({by_link[0], by_link[1], 1, 1})},
       [](const Element& x) {
         const Value root = ir::sqrt(ir::abs(x.inputs[1]));
         return x.inputs[0] * ir::select(x.row == 0, root, ir::copysign(root, x.inputs[1]));
       });
  const Tensor update = empty({merges, wants_vectors ? 2 * half : 0, 2 * half}, same_kind(work));
  backend_of(work).panel({PanelStep::kRankOneUpdate, update, work});
  if (!wants_vectors) return {line(rank_one::kValues)};
  return {line(rank_one::kValues), matmul(halves.left.reshape({merges, 2, height, half}),
                                          update.mT().reshape({merges, 2, half, 2 * half}))
                                       .reshape({merges, 2 * height, 2 * half})};
}

}  // namespace

EigResult tridiagonal_eigh(const Tensor& d, const Tensor& e, bool wants_vectors) {
  const int64_t n = columns_of(d);
  const int64_t leaves = power_of_two_above(ceil_div(n, kLargestLeaf));
  const int64_t leaf = ceil_div(n, leaves);
  const int64_t whole = leaf * leaves;
  const auto [band, unit] = scaled_band(d, e, whole);
  Spectrum found = solve_leaves(band, leaf);
  for (int64_t half = leaf; half < whole; half *= 2) {
    // The eigenvalues of later merges depend only on the first and last rows of the eigenvectors.
    if (!wants_vectors) found.left = found.left[{Slice{}, Slice{.step = rows_of(found.left) - 1}}];
    const Tensor links = band[{Slice{}, 1, Slice{half, whole, 2 * half}}];
    found = merged(found, links, wants_vectors || 2 * half < whole);
    if (wants_vectors && half >= kSmallestToFlush) flush_negligible(found.left);
  }
  return {scaled_back(columns(found.values, 0, n), rank_one::hair_for(d.dtype(), whole), unit),
          wants_vectors ? columns(rows(found.left, 0, n), 0, n) : Tensor()};
}

}  // namespace numweft::linalg::spectral
