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
  /// Of the lower triangle. A matrix that is not positive definite gets NaN on its diagonal.
  kCholesky,
  /// Each row x becomes the solution of `side @ y = x`, where `side` is lower triangular.
  kSubstitute,
  /// The same, with ones for the diagonal.
  kSubstituteUnit,
  /// Leaves R, the reflectors below it, and their factors in `side`, as LAPACK does.
  kHouseholder,
  /// Column `origin` of a Hermitian square on its way to a tridiagonal one, as LAPACK leaves it.
  /// Beside the square are pairs of columns v and w, whose v wᴴ + w vᴴ have yet to be taken from
  /// it. `side` has the factors of the earlier reflectors, and then the products of the last vᴴ
  /// with the columns. This makes the last w from those, and the next v if there is room for it.
  kReduceColumn,
  /// Gaussian elimination with partial pivoting, of a band that has `origin` diagonals below the
  /// main one. Each row of the panel is a diagonal, as LAPACK stores them, with room on top for
  /// those that the exchanges fill. It eliminates each column whose pivot row lies wholly in the
  /// panel. `side` has the right sides, with a row for each column, and is transformed alike.
  kEliminateBand,
  /// Back substitution with an upper triangular band, whose main diagonal is the last row. `side`
  /// has a row for each diagonal above that, which it only updates, and then one for each column.
  kSubstituteBand,
  /// Jacobi's rotations of the columns, until the square at the top has orthogonal ones.
  kOrthogonalize,
  /// Of the columns and the rows, until the Hermitian square at the top is diagonal.
  kDiagonalize,
};

struct PanelTask {
  PanelStep step;
  /// [batch, rows, columns], not empty, of 32 or 64-bit floats or their complex numbers.
  Tensor panel;
  /// [batch, count, 1], or a matrix for each.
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

/// Whether a GPU's group for each system, with a thread for each right side, would be mostly idle.
inline bool are_many_small_systems(int64_t count, int64_t right_sides) {
  return count > 512 && right_sides <= 32;
}
/// The most unknowns that such systems have in one step.
inline constexpr int kWidestSmallTriangle = 32;

/// The most columns that a GPU's group holds in its registers, which is many times faster, or 0.
inline int widest_in_registers(PanelStep step, int64_t rows, DType dtype) {
  constexpr int kThreads = 256;
  constexpr int kBytesOfAThread = 512;
  if (step == PanelStep::kExchange || step > PanelStep::kHouseholder) return 0;
  if (step != PanelStep::kLu && step != PanelStep::kHouseholder) return dtype == float32 ? 64 : 32;
  // There must be room for the row that is subtracted too.
  const int64_t held = std::max<int64_t>(power_of_two_above(ceil_div(rows, kThreads)), 2);
  const auto width = static_cast<int>(kBytesOfAThread / itemsize(dtype) / held);
  return width >= 4 ? std::min(width, 32) : 0;
}

}  // namespace numweft
