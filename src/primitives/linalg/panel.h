#pragma once

// The steps of dense factorisations that are not matrix products. Each works in place on every
// matrix of a stack, which is narrow or small.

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
  /// on its diagonal. The panel may be taller than it is wide.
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
  /// The eigenvalues of diag(d) + z zᵀ, as rank_one_update.h describes. The eigenvectors become the
  /// panel's rows, unless it has none. Both arrays are real and contiguous.
  kRankOneUpdate,

  /// Multiplies the panel from the left by the Q of `reflectors`, whose factors are in `side`.
  kReflect,
  /// Reduces the first `origin` columns of a Hermitian matrix to tridiagonal form. It leaves that
  /// and the reflectors in the lower triangle, and their factors in `side`, as LAPACK's hetd2 does.
  /// Both triangles are read, and both are updated in the square that is left. Columns are
  /// contiguous. Only a back end that queues its work is given this, which saves it launches.
  kTridiagonalize,
};

struct PanelTask {
  PanelStep step;
  /// [batch, rows, columns], not empty, of 32 or 64-bit floats or their complex numbers.
  Tensor panel;
  /// The step's second operand: a vector for each matrix, as [batch, count, 1], or a matrix for
  /// each.
  std::optional<Tensor> side{};
  int64_t origin = 0;
  /// For kReflect, the vectors, as kHouseholder leaves them.
  std::optional<Tensor> reflectors{};
  /// For kReflect, whether the panel starts as columns of the identity, whose zeros may be skipped.
  bool is_identity = false;

  bool has_independent_rows() const {
    return step == PanelStep::kExchange || step == PanelStep::kSubstitute ||
           step == PanelStep::kSubstituteUnit;
  }
  bool is_banded() const {
    return step == PanelStep::kEliminateBand || step == PanelStep::kSubstituteBand;
  }
  bool writes_side() const {
    return step == PanelStep::kLu || step == PanelStep::kHouseholder ||
           step == PanelStep::kReduceColumn || step == PanelStep::kRankOneUpdate ||
           step == PanelStep::kTridiagonalize || is_banded();
  }
};

}  // namespace numweft
