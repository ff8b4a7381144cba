#pragma once

// What the files of linalg share. Below the public functions, every array is [batch, rows,
// columns].

#include "base/errors.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/linalg.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft::linalg {

inline int64_t count_of(const Tensor& x) { return x.shape()[0]; }
inline int64_t rows_of(const Tensor& x) { return x.shape()[x.ndim() - 2]; }
inline int64_t columns_of(const Tensor& x) { return x.shape().back(); }
inline int64_t shorter_side(const Tensor& x) { return std::min(rows_of(x), columns_of(x)); }
inline double epsilon_of(const Tensor& x) { return finfo(x.dtype()).eps; }

inline constexpr int64_t kEnd = INT64_MAX;
// Views. A range stops at the edge.
Tensor rows(const Tensor& x, int64_t begin, int64_t end = kEnd);
Tensor columns(const Tensor& x, int64_t begin, int64_t end = kEnd);
/// As a row, which can be written to.
Tensor diagonal_row(const Tensor& x);

inline Tensor adjoint(const Tensor& x) { return conjugated(x.mT()); }
inline Tensor real_part(const Tensor& x) { return is_complex(x.dtype()) ? real(x) : x; }
Tensor hermitian_part(const Tensor& x);
/// A copy to work in, whose rows are contiguous, and are not a power of two apart.
Tensor row_major(const Tensor& x);
inline Tensor column_major(const Tensor& x) { return row_major(x.mT()).mT(); }
/// One matrix for the whole batch, of the dtype and on the device of `like`.
Tensor identity(const Tensor& like, int64_t height, int64_t width);
Tensor identity(const Tensor& like, int64_t side);
/// Bools that mark the diagonal of a matrix like `x`.
Tensor on_diagonal(const Tensor& x);
Tensor unit_lower(const Tensor& x);
/// For each matrix, the power of two that brings its largest magnitude between 1 and 2.
Tensor unit_of(const Tensor& x);

void require_matrices(std::string_view name, const Tensor& x);
void require_square(std::string_view name, const Tensor& x);

/// An argument as floats with one axis for the batch, and the way back for results.
struct Stack {
  Stack(std::string_view name, const Tensor& x);
  static Stack square(std::string_view name, const Tensor& x);

  Tensor restored(const Tensor& result) const;
  /// From a row or a column for each matrix.
  Tensor as_vectors(const Tensor& result) const;
  Tensor as_numbers(const Tensor& result) const { return result.reshape(batch); }

  Dims batch;
  Tensor matrices;
};

/// Matrices and right sides, of one dtype and one count. The right sides that share a matrix stand
/// side by side, as its columns.
class System {
 public:
  /// `equations` is how many rows the right sides must have.
  System(std::string_view name, const Tensor& matrix, const Tensor& right, int64_t equations);
  System(std::string_view name, const Tensor& matrix, const Tensor& right);

  /// With the whole batch, from an array whose columns are as those of `b`.
  Tensor unfolded(const Tensor& x) const;
  Tensor restored(const Tensor& solution) const;

  Stack a;
  Tensor b;

 private:
  bool is_vector_;
  /// Of the right sides, with the axes that the matrices lack moved before the columns.
  Dims folded_shape_;
  /// Where those axes came from, and where they are.
  Dims shared_axes_;
  Dims folded_axes_;
};

}  // namespace numweft::linalg
