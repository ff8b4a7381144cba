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
// Views of a range of rows or columns. The range is clamped to the matrix.
Tensor rows(const Tensor& x, int64_t begin, int64_t end = kEnd);
Tensor columns(const Tensor& x, int64_t begin, int64_t end = kEnd);
/// The diagonal, as a row. The view is writable if `x` is.
Tensor diagonal_row(const Tensor& x);

inline Tensor adjoint(const Tensor& x) { return conjugated(x.mT()); }
inline Tensor real_part(const Tensor& x) { return is_complex(x.dtype()) ? real(x) : x; }
Tensor hermitian_part(const Tensor& x);
/// Room for a working copy of `x`, with contiguous rows or columns that are padded to avoid cache
/// conflicts.
Tensor empty_row_major(const Tensor& x);
inline Tensor empty_column_major(const Tensor& x) { return empty_row_major(x.mT()).mT(); }
/// Such working copies.
Tensor row_major(const Tensor& x);
inline Tensor column_major(const Tensor& x) { return row_major(x.mT()).mT(); }
/// An identity matrix, broadcast to the batch of `like`, with its dtype and device.
Tensor identity(const Tensor& like, int64_t height, int64_t width);
Tensor identity(const Tensor& like, int64_t side);
/// Bools that mark the diagonal of a matrix like `x`.
Tensor on_diagonal(const Tensor& x);
Tensor unit_lower(const Tensor& x);
/// For each matrix, the power of two that its largest magnitude is 1 to 2 times, or 1 if it is
/// zero.
Tensor unit_of(const Tensor& x);

void require_matrices(std::string_view name, const Tensor& x);
void require_square(std::string_view name, const Tensor& x);

/// An argument converted to floats, with its batch axes flattened into one. The methods give
/// results the original batch shape again.
struct Stack {
  Stack(std::string_view name, const Tensor& x);
  static Stack square(std::string_view name, const Tensor& x);

  Tensor restored(const Tensor& result) const;
  /// Restores a result that has one row or one column for each matrix, as vectors.
  Tensor as_vectors(const Tensor& result) const;
  Tensor as_numbers(const Tensor& result) const { return result.reshape(batch); }

  Dims batch;
  Tensor matrices;
};

/// The two sides of a linear system, with a common dtype and batch size. Right sides that share a
/// matrix by broadcasting are folded into the columns of `b`, so that it is factored only once.
class System {
 public:
  /// `equations` is how many rows the right sides must have.
  System(std::string_view name, const Tensor& matrix, const Tensor& right, int64_t equations);
  System(std::string_view name, const Tensor& matrix, const Tensor& right);

  /// Undoes that folding, for an array whose columns correspond to those of `b`.
  Tensor unfolded(const Tensor& x) const;
  Tensor restored(const Tensor& solution) const;

  Stack a;
  Tensor b;

 private:
  bool is_vector_;
  /// The shape of the right sides, once the shared batch axes are moved to just before the columns.
  Dims folded_shape_;
  /// The positions of those axes before the move, and after it.
  Dims shared_axes_;
  Dims folded_axes_;
};

}  // namespace numweft::linalg
