#pragma once

#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {

/// A triangular matrix that is ready to be solved with.
class Triangle {
 public:
  /// `strict` is the triangle without its diagonal. `diagonal` must have no zero.
  Triangle(const Array& strict, Tensor diagonal, bool is_lower);

  DType dtype() const { return diagonal_.dtype(); }
  int64_t nnz() const { return strict_.nnz() + diagonal_.size(); }
  Array matrix() const { return strict_ + diags_array({diagonal_}, {0}, {strict_.shape()}); }
  const Triangle& adjoint() const;
  /// Solves for a vector or a matrix of right sides. `name` must be a string literal.
  Tensor solve(std::string_view name, const Tensor& b) const;

 private:
  Array strict_;
  Tensor diagonal_;
  bool is_lower_;
  std::shared_ptr<const Levels> levels_;
  std::shared_ptr<Lazy<std::unique_ptr<Triangle>>> adjoint_;
};

inline Array strict_triangle(const Array& a, bool is_lower) {
  return filtered(a, is_lower ? a.col() < a.row() : a.col() > a.row());
}
/// The diagonal of `a`. Throws LinAlgError if it has a zero.
Tensor nonzero_diagonal(std::string_view name, const Array& a);

}  // namespace numweft::sparse::linalg
