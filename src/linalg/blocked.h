#pragma once

// Factorisations in place, of tensors that no transform has marked. Each halves its matrix down to
// a panel step, so that nearly all its arithmetic is in matrix products.

#include "linalg/matrices.h"
#include "primitives/panel.h"

namespace numweft::linalg::blocked {

/// Does nothing to an empty panel.
void step(const PanelTask& task);

/// c -= a @ b.
void subtract_product(const Tensor& c, const Tensor& a, const Tensor& b);

/// `x` becomes the solution of `a @ y = x`. Only that triangle of `a` is read.
void substitute(const Tensor& a, const Tensor& x, bool is_lower, bool is_unit);

/// Of the lower triangle, or its first columns. The rest is spoilt. It is the faster for contiguous
/// columns.
void cholesky(const Tensor& a);

/// `pivots` is a column of int32, whose rows count from `origin`.
void lu(const Tensor& a, const Tensor& pivots, int64_t origin = 0);
void exchange_rows(const Tensor& x, const Tensor& pivots, int64_t origin = 0);

/// Q as Householder's reflectors, which lie below the diagonal of a matrix that has R above it.
struct Reflectors {
  /// Factors `a` in place. It is the faster for contiguous columns.
  static Reflectors of(const Tensor& a);

  /// x = Q @ x.
  void apply(const Tensor& x) const;
  /// Fills `q` with the first columns of Q.
  void form(const Tensor& q) const;

  Tensor packed;
  /// A column with the factor of each.
  Tensor tau;
};

}  // namespace numweft::linalg::blocked
