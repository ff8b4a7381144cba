#pragma once

// The steps of dense factorisations that are not matrix products. Each works in place on every
// matrix of a stack, which is narrow or small.

#include <algorithm>
#include <optional>

#include "core/shapes.h"
#include "primitives/access.h"

namespace numweft {

enum class PanelStep : uint8_t {
  /// LU with partial pivoting. Each column's pivot row, plus `origin`, goes to `side`, of int32.
  kLu,
  /// For each j in turn, exchanges column j with column `side[j] - origin`.
  kExchange,
  /// Cholesky factorisation, of the lower triangle. A matrix that is not positive definite gets NaN
  /// on its diagonal.
  kCholesky,
  /// Each row x becomes the solution of `side @ y = x`, where `side` is lower triangular.
  kSubstitute,
  /// Like kSubstitute, but the diagonal of `side` is taken to be all ones.
  kSubstituteUnit,
  /// Householder QR. It leaves R, the reflectors below it, and their factors (tau) in `side`, as
  /// LAPACK does.
  kHouseholder,
  /// One column, number `origin`, of the blocked reduction of a Hermitian matrix to tridiagonal
  /// form, as in LAPACK's latrd. To the right of the square matrix, the panel holds pairs of
  /// columns v and w, whose updates v wᴴ + w vᴴ have not been subtracted from it yet. `side` holds
  /// the factors of the earlier reflectors, and then the products of the latest vᴴ with the panel's
  /// columns. The step completes the latest w from those, and makes the next v if the panel has
  /// room for it.
  kReduceColumn,
  /// Gaussian elimination with partial pivoting, of a band that has `origin` diagonals below the
  /// main one. Each row of the panel is a diagonal, as LAPACK stores them, with room on top for
  /// those that the exchanges fill. It eliminates each column whose pivot row lies wholly in the
  /// panel. `side` has the right sides, with a row for each column, and is transformed alike.
  kEliminateBand,
  /// Back substitution with an upper triangular band, whose main diagonal is the last row. `side`
  /// has a row for each diagonal above that, which it only updates, and then one for each column.
  kSubstituteBand,
  /// One-sided Jacobi, for the SVD: rotates columns until those of the square at the top of the
  /// panel are orthogonal.
  kOrthogonalize,
  /// Two-sided Jacobi, for eigenvalues: rotates columns and rows until the Hermitian square at the
  /// top of the panel is diagonal.
  kDiagonalize,
};

struct PanelTask {
  PanelStep step;
  /// [batch, rows, columns], not empty, of 32 or 64-bit floats or their complex numbers.
  Tensor panel;
  /// The step's second operand: a vector for each matrix, as [batch, count, 1], or a matrix for
  /// each.
  std::optional<Tensor> side{};
  int64_t origin = 0;

  bool has_independent_rows() const {
    return step == PanelStep::kExchange || step == PanelStep::kSubstitute ||
           step == PanelStep::kSubstituteUnit;
  }
  bool is_banded() const {
    return step == PanelStep::kEliminateBand || step == PanelStep::kSubstituteBand;
  }
  bool writes_side() const {
    return step == PanelStep::kLu || step == PanelStep::kHouseholder ||
           step == PanelStep::kReduceColumn || is_banded();
  }
};

/// Whether there are so many triangular systems, with so few right sides, that a GPU would be
/// mostly idle with one workgroup for each system and one thread for each right side.
inline bool are_many_small_systems(int64_t count, int64_t right_sides) {
  return count > 512 && right_sides <= 32;
}
/// The most unknowns that one step solves for in such a batch of small systems.
inline constexpr int kWidestSmallTriangle = 32;

/// The most columns of a panel that a GPU's workgroup can hold in registers, where the step is many
/// times faster. It is 0 if the step cannot run in registers.
inline int widest_in_registers(PanelStep step, int64_t rows, DType dtype) {
  constexpr int kThreads = 256;
  constexpr int kBytesOfAThread = 512;
  if (step == PanelStep::kExchange || step > PanelStep::kHouseholder) return 0;
  if (step != PanelStep::kLu && step != PanelStep::kHouseholder) return dtype == float32 ? 64 : 32;
  // A thread holds its share of the rows, but budgets for at least two: the row that is subtracted
  // from them needs registers too.
  const int64_t held = std::max<int64_t>(power_of_two_above(ceil_div(rows, kThreads)), 2);
  const auto width = static_cast<int>(kBytesOfAThread / itemsize(dtype) / held);
  return width >= 4 ? std::min(width, 32) : 0;
}

}  // namespace numweft
