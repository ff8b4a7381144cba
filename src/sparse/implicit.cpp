#include "sparse/implicit.h"

#include <cmath>

#include "core/body_tracer.h"
#include "numweft/autograd.h"

namespace numweft::sparse::linalg {
namespace {

/// A real array has a real cotangent, even in a complex system.
Tensor cotangent_for(DType dtype, const Tensor& cotangent) {
  return converted(is_complex(dtype) ? cotangent : real(cotangent), dtype);
}

/// The elements of minus `left` times the conjugate transpose of `right`, at the entries of `a`.
Tensor sddmm(const Array& a, const Tensor& left, const Tensor& right) {
  const Tensor terms = take(left, a.row(), 0) * conjugated(take(right, a.col(), 0));
  return -(terms.ndim() == 2 ? terms.sum(1) : terms);
}

/// `first` gives this solve's result. `solver` serves the derivatives, of every order.
Tensor solve_with(const Product& first, const Solver& solver, const std::optional<Array>& a,
                  const Tensor& b, bool is_adjoint) {
  // The functions below get the values as an argument, and keep only their places.
  const std::optional<Array> places = a ? std::optional(detached(*a)) : std::nullopt;
  const auto matrix_in = [places](const Tensors& arrays) {
    return places ? std::optional(places->with_data(arrays[1])) : std::nullopt;
  };
  const auto plain = [first](const Tensors& inputs) { return Tensors{first(inputs[0])}; };
  const auto forward = [=](const Tensors& inputs) {
    Tensors kept = inputs;
    kept[0] = solve_with(first, solver, matrix_in(inputs), inputs[0], is_adjoint);
    // The caller may write to the solution.
    return CustomForward{{kept[0].copy()}, kept};
  };
  const auto backward = [=, dtype = b.dtype()](const Tensors& kept, const Tensors& cotangents) {
    const std::optional<Array> matrix = matrix_in(kept);
    const Tensor& x = kept[0];
    const Tensor y = solve_implicitly(solver, matrix, cotangents[0], !is_adjoint);
    OptionalTensors found{cotangent_for(dtype, y)};
    if (matrix) {
      found.emplace_back(
          cotangent_for(matrix->dtype(), is_adjoint ? sddmm(*matrix, x, y) : sddmm(*matrix, y, x)));
    }
    return found;
  };
  return custom_vjp(plain, forward, backward)(a ? Tensors{b, a->data()} : Tensors{b})[0];
}

}  // namespace

bool is_followed(const Tensor& x) { return may_be_transformed({{without_idle_tags("solve", x)}}); }

Array detached(const Array& a) { return a.with_data(stop_gradient(a.data())); }

std::optional<Array> copy_if_followed(const Array& a) {
  return is_followed(a.data()) ? std::optional(a.copy()) : std::nullopt;
}

Tensor solve_implicitly(const Solver& solver, const std::optional<Array>& a, const Tensor& b,
                        bool is_adjoint) {
  if (!is_followed(b) && !(a && is_followed(a->data()))) return solver(b, is_adjoint);
  const auto first = [solver, is_adjoint](const Tensor& right) {
    return solver(right, is_adjoint);
  };
  return solve_with(first, solver, a, b, is_adjoint);
}

Solution iterate_implicitly(const char* name, const LinearOperator& a, const Tensor& b,
                            const SolveOptions& options, const Method& method,
                            const Method& adjoint_method) {
  const std::optional<Array> matrix = a.matrix() ? std::optional(a.matrix()->copy()) : std::nullopt;
  const LinearOperator fixed = matrix ? LinearOperator(constant(name, detached(*matrix))) : a;
  // The solution does not depend on the first guess.
  SolveOptions given = options;
  if (given.x0) given.x0 = stop_gradient(*given.x0);
  Solution solution = method(fixed, constant(name, stop_gradient(b)), given);

  // A cotangent may be of any size, so only a relative tolerance makes sense for it.
  const SolveOptions later{
      .rtol = options.rtol > 0 ? options.rtol : std::sqrt(finfo(solution.x.dtype()).eps),
      .maxiter = options.maxiter,
      .M = options.M};
  const auto solver = [=, has_converged = solution.info == 0](const Tensor& right,
                                                              bool is_adjoint) {
    if (!has_converged)
      fail<dense::LinAlgError>("{}: it did not converge, so its result has no derivative", name);
    require_readable(name, right, "take one row of a Jacobian at a time, or use spsolve");
    const bool transposes = is_adjoint && adjoint_method;
    SolveOptions own = later;
    if (transposes && own.M) own.M = own.M->adjoint();
    const Solution found =
        transposes ? adjoint_method(fixed.adjoint(), right, own) : method(fixed, right, own);
    if (found.info != 0) {
      fail<dense::LinAlgError>(
          "{}: the solve for the derivative did not converge; raise maxiter or rtol", name);
    }
    return found.x;
  };
  const auto first = [x = solution.x](const Tensor& /*right*/) { return x.copy(); };
  solution.x = solve_with(first, solver, matrix, b.reshape({b.size()}), false);
  return solution;
}

}  // namespace numweft::sparse::linalg
