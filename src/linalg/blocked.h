#pragma once

// Recursive blocked factorisations, in place, of tensors that carry no transform tag. Each halves
// its matrix down to a panel step, so that nearly all its arithmetic is in matrix products.

#include "linalg/matrices.h"
#include "primitives/linalg/panel.h"

namespace numweft::linalg::blocked {

/// Runs a panel step on the panel's back end, unless the panel is empty.
void step(const PanelTask& task);

/// c -= a @ b.
void subtract_product(const Tensor& c, const Tensor& a, const Tensor& b);

/// Overwrites `x` with the solution y of `a @ y = x`. Only the chosen triangle of `a` is read.
void substitute(const Tensor& a, const Tensor& x, bool is_lower, bool is_unit);

/// Replaces the lower triangle of `a` with its Cholesky factor, and may overwrite the upper one.
/// `a` may be just the first columns of a matrix. Column-major storage is faster.
void cholesky(const Tensor& a);
/// Zeroes all that `cholesky` may have overwritten above the diagonal of a square matrix.
void clear_above_cholesky(const Tensor& a);

/// LU with partial pivoting. `pivots` is a column of int32 row numbers, in which the first row of
/// `a` has the number `origin`.
void lu(const Tensor& a, const Tensor& pivots, int64_t origin = 0);
void exchange_rows(const Tensor& x, const Tensor& pivots, int64_t origin = 0);

/// A QR factorisation packed as by LAPACK's geqrf: R is on and above the diagonal, and the
/// Householder vectors that make up Q are below it.
struct Reflectors {
  /// Factors `a` in place. Column-major storage is faster.
  static Reflectors of(const Tensor& a);

  /// x = Q @ x.
  void apply(const Tensor& x) const;
  /// Fills `q` with the first columns of Q.
  void form(const Tensor& q) const;

  Tensor packed;
  /// The scalar factor of each reflector, as a column.
  Tensor tau;
};

}  // namespace numweft::linalg::blocked
