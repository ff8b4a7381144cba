#pragma once

// The steps of dense factorisations that are not matrix products. Each works in place on every
// matrix of a stack, which is narrow or small.

#include <optional>

#include "core/primitives.h"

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
  bool writes_side() const { return step == PanelStep::kLu || step == PanelStep::kHouseholder; }
};

}  // namespace numweft
