// Cuppen's divide-and-conquer method for a symmetric tridiagonal matrix, with the eigenvectors of
// Gu and Eisenstat. All the merges of one level are one batch.
//
// Deflation would make sizes depend on values. Instead, the problem is perturbed by a rounding
// error, `hair`, into one that needs none: each pole of the secular equation moves `hair` further
// from the one before, and no element of z is smaller than `hair`. So small a change would be
// rounded away in the poles themselves, so it is added to their differences.

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "linalg/spectral.h"
#include "numweft/sorting.h"
#include "ops/elementwise/map_operation.h"

namespace numweft::linalg::spectral {
namespace {

using ir::Value;
using ir::Values;

/// The diagonal is padded with this value, which sorts last: it exceeds every eigenvalue of a
/// tridiagonal matrix whose elements are at most 1 in magnitude.
constexpr double kPadding = 4;

/// A pole of the secular equation. In the arrays below, columns go with poles and rows with roots.
struct Pole {
  Tensor place;
  /// The perturbation: `hair` times the pole's rank in sorted order.
  Tensor nudge;
};

Tensor distance(const Pole& to, const Pole& from) {
  return (to.place - from.place) + (to.nudge - from.nudge);
}

constexpr int kBitsAtOnce = 8;

/// Bisects the secular equation on the bits of a float. It tries the next `kBitsAtOnce` bits of
/// each root's offset from its origin pole, and keeps each bit that does not overshoot the root.
const ir::Formula& bisection_formula(DType dtype) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(dtype), [&] {
    const DType bits = signed_of_size(itemsize(dtype));
    return ir::make_formula("bisect", {dtype, dtype, dtype, dtype, bits}, [&](const Values& v) {
      Value known = ir::uniform(v[2]);
      const Value limit = ir::uniform(v[3]);
      for (int i = 0; i < kBitsAtOnce; ++i) {
        const Value trial = ir::bitcast(ir::bitcast(known, bits) | (ir::uniform(v[4]) >> i), dtype);
        const Value secular = ir::row_sum(v[0] / (v[1] - trial)) + 1;
        known = ir::select((ir::abs(trial) <= limit) & ((secular < 0) != ir::signbit(known)), trial,
                           known);
      }
      return Values{known};
    });
  });
}

/// Each root's offset from its origin pole. `known` starts as zeros with the signs of the offsets.
Tensor bisected(const Tensor& weights, const Tensor& distances, Tensor known, const Tensor& limit) {
  const DType dtype = known.dtype();
  MapAttributes map{.formula = &bisection_formula(dtype),
                    .shape = distances.shape(),
                    .arguments = MapArguments::filled(5, MapArgument::tensor()),
                    .row_axes = 0b100,
                    .per_row_outputs = 1};
  for (int bit = bit_width(dtype) - 2; bit >= 0; bit -= kBitsAtOnce) {
    map.arguments.back() =
        MapArgument::value(encode("eigh", int64_t{1} << bit, signed_of_size(itemsize(dtype))));
    known = apply_formula("eigh", map, Tensors{weights, distances, known, limit})[0];
  }
  return known;
}

/// Flushes elements below `hair` to zero. That also keeps subnormal numbers, which are slow, out of
/// the products.
Tensor flush_small(const Tensor& x, double hair) { return where(abs(x) < hair, 0, x); }

/// The eigenvalues and eigenvectors of diag(d) + zᵀ z. The eigenvectors are rows.
EigResult rank_one_update(const Tensor& d, const Tensor& given_z, double hair, bool wants_vectors) {
  const int64_t size = columns_of(d);
  const Tensor z = copysign(maximum(abs(given_z), hair), given_z);
  const Tensor weights = z * z;
  const Tensor position = argsort(argsort(d));
  const Pole poles{d, converted(position, d.dtype()) * hair};
  const Tensor root = expand_dims(arange(size, same_kind(position)), 1);
  const Pole below{sort(d).mT(), converted(root, d.dtype()) * hair};
  const Pole above{roll(below.place, {-1}, 1), below.nudge + hair};

  // A root is measured from the nearer of its two poles, which keeps all the digits of that
  // distance.
  const Tensor is_last = root == size - 1;
  const Tensor half_gap = distance(above, below) * 0.5;
  const Tensor from_below = distance(poles, below);
  const Tensor is_high = ((weights / (from_below - half_gap)).sum(2, true) < -1) & ~is_last;
  const Pole origin{where(is_high, above.place, below.place),
                    where(is_high, above.nudge, below.nudge)};
  const Tensor distances = distance(poles, origin);
  const Tensor shift = bisected(weights, distances, where(is_high, -0.0, zeros_like(half_gap)),
                                where(is_last, weights.sum(2, true) * 2, half_gap));
  const Tensor values = (origin.place + shift).mT();
  if (!wants_vectors) return {values, {}};

  // Löwner's formula gives the z for which the computed roots are exact. Eigenvectors that are made
  // from it are orthogonal to working precision.
  const Tensor gaps = distances - shift;
  const Tensor exact_z =
      copysign(sqrt((gaps / where(position == root, -1, from_below)).prod(1, true)), z);
  const Tensor vectors = exact_z * (abs(shift) / gaps);
  const Tensor scaled = flush_small(vectors / abs(vectors).max(2, true), hair);
  return {values, scaled * rsqrt((scaled * scaled).sum(2, true))};
}

/// Tears the matrix into diagonal blocks of side `leaf`, and solves each by Jacobi's method. The
/// off-diagonal elements between blocks are subtracted from the diagonal, and return as the merges'
/// rank-one updates. `e` ends with a zero.
EigResult solve_leaves(const Tensor& d, const Tensor& e, int64_t leaf) {
  const Dims shape{d.size() / leaf, 1, leaf};
  const Tensor beside = e.reshape(shape);
  const Tensor matrices = zeros({shape[0], leaf, leaf}, same_kind(d));
  const Tensor middle = diagonal_row(matrices);
  copyto(middle, d.reshape(shape));
  copyto(diagonal_row(rows(matrices, 1)), columns(beside, 0, leaf - 1));
  copyto(diagonal_row(columns(matrices, 1)), columns(beside, 0, leaf - 1));
  const Tensor links = abs(columns(beside, leaf - 1));
  columns(middle, leaf - 1) -= links;
  columns(middle, 0, 1) -= roll(links, {1}, 0);
  return jacobi_eigh(matrices);
}

}  // namespace

EigResult tridiagonal_eigh(const Tensor& d, const Tensor& e, bool wants_vectors) {
  const int64_t n = columns_of(d);
  const int64_t leaves = power_of_two_above(ceil_div(n, kJacobiSide));
  const int64_t leaf = ceil_div(n, leaves);
  const int64_t whole = leaf * leaves;
  const Tensor unit = unit_of(concat({d, e}, 2)) * 2;
  const Tensor beside = pad(e / unit, {{0, 0}, {0, 0}, {0, whole - n + 1}});
  auto [values, vectors] = solve_leaves(
      pad(d / unit, {{0, 0}, {0, 0}, {0, whole - n}}, {.constant_values = kPadding}), beside, leaf);
  double hair = 0;
  for (int64_t half = leaf; half < whole; half *= 2) {
    const int64_t size = 2 * half;
    const int64_t merges = beside.size() / size;
    hair = epsilon_of(d) / static_cast<double>(power_of_two_above(size));
    // The eigenvalues of later merges depend only on the first and last rows of the eigenvectors.
    if (!wants_vectors) vectors = vectors[{Slice{}, Slice{.step = rows_of(vectors) - 1}}];
    const int64_t height = rows_of(vectors);
    const Tensor halves = flush_small(vectors, hair).reshape({merges, 2, height, half});
    const Tensor link = columns(beside.reshape({merges, 1, size}), half - 1, half);
    const Tensor root = sqrt(abs(link));
    const Tensor z = concat({rows(halves[{Slice{}, 0}], height - 1) * root,
                             rows(halves[{Slice{}, 1}], 0, 1) * copysign(root, link)},
                            2);
    const bool goes_on = wants_vectors || size < whole;
    const EigResult merged = rank_one_update(values.reshape({merges, 1, size}), z, hair, goes_on);
    values = merged.eigenvalues;
    if (goes_on)
      vectors = matmul(halves, merged.eigenvectors.mT().reshape({merges, 2, half, size}))
                    .reshape({merges, 2 * height, size});
  }
  values = flush_small(columns(values, 0, n), hair) * unit;
  return {values, wants_vectors ? flush_small(columns(rows(vectors, 0, n), 0, n), hair) : Tensor()};
}

}  // namespace numweft::linalg::spectral
