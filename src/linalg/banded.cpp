// A band is block tridiagonal, for blocks as large as its wider side. Elimination with partial
// pivoting then has two rows of blocks in hand at a time.

#include "linalg/factors.h"

namespace numweft::linalg {
namespace {

/// Smaller blocks would spend their time in calls.
constexpr int64_t kLeastBlock = 32;

/// For each row of the matrix, the three blocks around the diagonal. The identity pads the end.
Tensor blocks_of(const Tensor& band, int64_t above, int64_t side) {
  const int64_t n = columns_of(band);
  const CreationOptions positions{int64, band.device()};
  const Tensor i = expand_dims(arange(round_up(n, side), positions), 1);
  const Tensor j = i - i % side + arange(-side, 2 * side, 1, positions);
  const Tensor diagonal = i - j + above;
  const Tensor is_stored =
      (diagonal >= 0) & (diagonal < rows_of(band)) & (j >= 0) & (j < n) & (i < n);
  const Tensor elements = take(band.reshape({count_of(band), rows_of(band) * n}),
                               where(is_stored, diagonal * n + j, 0), 1);
  return where(is_stored, elements, converted(i == j, band.dtype()));
}

}  // namespace

Tensor solve_banded(std::pair<int64_t, int64_t> l_and_u, const Tensor& ab, const Tensor& b) {
  constexpr std::string_view kName = "solve_banded";
  const auto [below, above] = l_and_u;
  require_matrices(kName, ab);
  if (below < 0 || above < 0 || rows_of(ab) - 1 - below != above) {
    fail<ValueError>(
        "solve_banded: ab has shape {}, but needs a row for the main diagonal, {} below it and {} "
        "above",
        ab.shape(), below, above);
  }
  const int64_t n = columns_of(ab);
  const System system(kName, ab, b, n);
  if (system.b.matrices.size() == 0) return system.restored(system.b.matrices.copy());
  const int64_t side = std::min(n, std::max({below, above, kLeastBlock}));
  const Tensor blocks = blocks_of(system.spread(system.a.matrices), above, side);
  const Tensor augmented =
      concat({blocks, pad(system.b.matrices, {{0, 0}, {0, rows_of(blocks) - n}, {0, 0}})}, 2);
  const Tensor nothing = zeros({count_of(blocks), side, side}, same_kind(blocks));

  Tensors triangles;
  Tensors remainders;
  Tensor left_over = columns(rows(augmented, 0, side), side);
  for (int64_t next = side; next <= rows_of(blocks); next += side) {
    const Tensor widened =
        concat({columns(left_over, 0, 2 * side), nothing, columns(left_over, 2 * side)}, 2);
    const Tensor both = concat({widened, rows(augmented, next, next + side)}, 1);
    const LuFactor factor = factor_lu(kName, columns(both, 0, side));
    const Tensor rest =
        take_along_axis(columns(both, side), permutation_of(factor.piv, rows_of(both)), 1);
    triangles.push_back(rows(factor.lu, 0, side));
    remainders.push_back(
        solve_triangle(triangles.back(), rows(rest, 0, side), kLower | kUnitDiagonal));
    left_over = rows(rest, side) - matmul(rows(factor.lu, side), remainders.back());
  }

  Tensors parts(triangles.size());
  Tensor known =
      zeros({count_of(blocks), 2 * side, columns_of(system.b.matrices)}, same_kind(blocks));
  for (size_t i = parts.size(); i-- > 0;) {
    parts[i] = solve_triangle(
        triangles[i],
        columns(remainders[i], 2 * side) - matmul(columns(remainders[i], 0, 2 * side), known),
        kUpper);
    known = concat({parts[i], rows(known, 0, side)}, 1);
    triangles[i] = diagonal_row(triangles[i]);
  }
  return system.restored(unless_faulty(kName, rows(concat(parts, 1), 0, n),
                                       concat(triangles, 2) == 0, Fault::kSingular));
}

}  // namespace numweft::linalg
