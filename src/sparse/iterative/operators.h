#pragma once

// What the solvers share.

#include "base/interrupts.h"
#include "core/transform.h"
#include "numweft/products.h"
#include "numweft/sparse_linalg.h"
#include "sparse/pattern.h"

namespace numweft::sparse::linalg {

namespace dense = numweft::linalg;

/// A solver's steps are not differentiated, so they refuse an array that a transform follows.
inline Tensor constant(std::string_view name, const Tensor& x) {
  return without_transforms(name, x);
}
/// The same check for a sparse matrix, which is returned as CSR with a floating-point dtype.
Array constant(std::string_view name, const Array& a);

void require_square(std::string_view name, const Dims& shape);
/// Refuses what is not a vector or a matrix with these rows, and gives it as a matrix.
Tensor as_columns(std::string_view name, const Tensor& b, int64_t rows);

/// If `a` wraps a sparse matrix, converts it once to CSR in a dtype that suits vectors of `dtype`,
/// so that no product has to.
LinearOperator prepared(std::string_view name, const LinearOperator& a, DType dtype);
/// Like `prepared`, but first checks that `other` has the shape and the device of `a`.
LinearOperator prepared_beside(std::string_view name, std::string_view role,
                               const LinearOperator& other, const LinearOperator& a, DType dtype);

/// `splu`, with the caller's name in its error messages.
SparseLU analysed_and_factored(std::string_view name, const Array& given,
                               const SpluOptions& options = {});

/// These two dot products are a multiply and a sum, so they fuse with their neighbours in a trace.
inline Tensor dot(const Tensor& a, const Tensor& b) { return (conjugated(a) * b).sum(); }
inline Tensor real_dot(const Tensor& a, const Tensor& b) {
  return converted(dot(a, b), real_dtype(a.dtype()));
}
/// The 2-norm, scaled so that it does not overflow.
Tensor norm_of(const Tensor& x);
/// Reads a scalar, which waits for the device.
inline double number_in(const Tensor& x) { return x.to_device(Device()).item<double>(); }

/// One pass of classical Gram-Schmidt: subtracts from `w` its projections on the orthonormal rows
/// of `basis`, and returns their coefficients. `weighted` is `w` times the matrix of the inner
/// product.
Tensor project_out(const Tensor& basis, Tensor& w, const Tensor& weighted);

}  // namespace numweft::sparse::linalg
