#pragma once

// Derivatives of solves. They follow from the equation A x = b, and not from the solver's steps:
// the cotangent of b is one more solve, with the conjugate transpose, and that of A is minus its
// outer product with x.

#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {

/// Whether a transform follows it now.
bool is_followed(const Tensor& x);
inline bool is_followed(const LinearOperator& a, const Tensor& b) {
  return is_followed(b) || (a.matrix() && is_followed(a.matrix()->data()));
}
/// The same values, which no gradient reaches.
Array detached(const Array& a);
/// A copy that later writes do not change, if a transform follows the values.
std::optional<Array> copy_if_followed(const Array& a);

/// Solves with a fixed matrix, or with its conjugate transpose. It need not have derivatives.
using Solver = std::function<Tensor(const Tensor& b, bool is_adjoint)>;

/// `solver(b, is_adjoint)`, with derivatives in `b`, and in the values of `a` if that is given.
Tensor solve_implicitly(const Solver& solver, const std::optional<Array>& a, const Tensor& b,
                        bool is_adjoint = false);

using Method =
    std::function<Solution(const LinearOperator& a, const Tensor& b, const SolveOptions& options)>;

/// What `method` gives for constants, with derivatives. `adjoint_method` gets the conjugate
/// transposes of the matrix and of the preconditioner. If it is empty, both are Hermitian.
Solution iterate_implicitly(const char* name, const LinearOperator& a, const Tensor& b,
                            const SolveOptions& options, const Method& method,
                            const Method& adjoint_method = {});

}  // namespace numweft::sparse::linalg
