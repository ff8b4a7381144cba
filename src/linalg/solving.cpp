// The public functions that rest on triangular factors.

#include "linalg/factors.h"
#include "numweft/autograd.h"
#include "numweft/sorting.h"

namespace numweft::linalg {
namespace {

Tensor unless_singular(std::string_view name, const Tensor& x, const Tensor& triangle) {
  return unless_faulty(name, x, diagonal_row(triangle), Fault::kSingular);
}

Tensor solved(std::string_view name, const Tensor& a, const Tensor& b, bool is_identity) {
  const System system(name, a, b);
  const LuFactor factor = factor_lu(name, stop_gradient(system.a.matrices));
  const Tensor x = solve_factored(system.a.matrices, factor, system.b, is_identity);
  return system.restored(unless_singular(name, x, factor.lu));
}

Tensor cholesky_of(std::string_view name, const Tensor& x, bool is_lower) {
  const Stack a = Stack::square(name, x);
  return a.restored(is_lower ? factor_cholesky(name, a.matrices)
                             : factor_cholesky(name, a.matrices.mT()).mT());
}

enum Transposition : uint8_t { kNone, kTranspose, kAdjoint };

Transposition transposition_of(std::string_view name, const std::string& trans) {
  return static_cast<Transposition>(choice_of(name, "trans", trans, {"N", "T", "C"}));
}

Tensor transposed(const Tensor& a, Transposition how) {
  return how == kNone ? a : how == kTranspose ? a.mT() : adjoint(a);
}

/// For each pivot, -1 if it was an exchange, and otherwise 1.
Tensor exchange_signs(const LuFactor& factor) {
  const Tensor has_stayed = factor.piv.mT() == arange(rows_of(factor.piv), same_kind(factor.piv));
  return converted(has_stayed, real_dtype(factor.lu.dtype())) * 2 - 1;
}

}  // namespace

Tensor cholesky(const Tensor& x, const CholeskyOptions& options) {
  return cholesky_of("cholesky", x, !options.upper);
}

CholeskyFactor cho_factor(const Tensor& a, bool lower) {
  return {cholesky_of("cho_factor", a, lower), lower};
}

Tensor cho_solve(const CholeskyFactor& factor, const Tensor& b) {
  const System system("cho_solve", factor.c, b);
  const Tensor l = factor.lower ? system.a.matrices : adjoint(system.a.matrices);
  const Tensor x = solve_triangle(adjoint(l), solve_triangle(l, system.b, kLower), kUpper);
  return system.restored(unless_singular("cho_solve", x, system.a.matrices));
}

LuResult lu(const Tensor& a, const LuOptions& options) {
  const Stack stack("lu", a);
  const LuFactor factor = factor_lu("lu", stack.matrices);
  const int64_t side = shorter_side(a);
  const Tensor order = converted(argsort(permutation_of(factor.piv, rows_of(a)), {1}), int32);
  const Tensor l = unit_lower(columns(factor.lu, 0, side));
  return {options.p_indices || options.permute_l
              ? stack.as_vectors(order)
              : stack.restored(converted(order == arange(rows_of(a), same_kind(order)),
                                         real_dtype(l.dtype()))),
          stack.restored(options.permute_l ? take_along_axis(l, order, 1) : l),
          stack.restored(triu(rows(factor.lu, 0, side)))};
}

LuFactor lu_factor(const Tensor& a) {
  const Stack stack("lu_factor", a);
  const LuFactor factor = factor_lu("lu_factor", stack.matrices);
  return {stack.restored(factor.lu), stack.as_vectors(factor.piv)};
}

Tensor lu_solve(const LuFactor& factor, const Tensor& b, const std::string& trans) {
  constexpr std::string_view kName = "lu_solve";
  const Transposition how = transposition_of(kName, trans);
  const System system(kName, factor.lu, b);
  const int64_t n = rows_of(factor.lu);
  if (!is_integer(factor.piv.dtype()))
    fail<TypeError>("lu_solve: the pivots are {}, not integers", factor.piv.dtype());
  if (factor.piv.shape() != factor.lu.shape().slice(0, factor.lu.ndim() - 1)) {
    fail<ValueError>("lu_solve: pivots of shape {} do not fit factors of shape {}",
                     factor.piv.shape(), factor.lu.shape());
  }
  const Tensor given = converted(factor.piv, int64).reshape({count_of(system.a.matrices), n, 1});
  const Tensor pivots =
      unless_faulty(kName, converted(given, int32), (given < 0) | (given >= n), Fault::kBadPivot);
  const Tensor order = permutation_of(pivots, n);
  const Tensor lu = transposed(system.a.matrices, how);
  Tensor x = system.b;
  if (how == kNone) {
    x = solve_triangle(lu, solve_triangle(lu, take_along_axis(x, order, 1), kLower | kUnitDiagonal),
                       kUpper);
  } else {
    x = take_along_axis(solve_triangle(lu, solve_triangle(lu, x, kLower), kUpper | kUnitDiagonal),
                        argsort(order, {1}), 1);
  }
  return system.restored(unless_singular(kName, x, system.a.matrices));
}

Tensor solve(const Tensor& x1, const Tensor& x2) { return solved("solve", x1, x2, false); }

Tensor inverse_of(std::string_view name, const Tensor& x) {
  require_square(name, x);
  return solved(name, x, eye(rows_of(x), {}, {0, float_for(x.dtype()), x.device()}), true);
}

Tensor inv(const Tensor& x) { return inverse_of("inv", x); }

Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  constexpr std::string_view kName = "solve_triangular";
  const Transposition how = transposition_of(kName, options.trans);
  const System system(kName, a, b);
  const uint32_t flags = (options.lower == (how == kNone) ? kLower : kUpper) |
                         (options.unit_diagonal ? kUnitDiagonal : 0);
  const Tensor x = solve_triangle(transposed(system.a.matrices, how), system.b, flags);
  return system.restored(options.unit_diagonal ? x : unless_singular(kName, x, system.a.matrices));
}

Tensor det(const Tensor& x) {
  const Stack a = Stack::square("det", x);
  const LuFactor factor = factor_lu("det", a.matrices);
  // A singular matrix gives 0, but has the derivative of a regular one that is a rounding error
  // away.
  const Tensor nearby = (nonzero_pivots(factor.lu) * exchange_signs(factor)).prod(2, true);
  const Tensor is_singular = any(diagonal_row(factor.lu) == 0, {2, true});
  const Tensor finite = where(is_singular & isinf(nearby), 0, nearby);
  return a.as_numbers(finite - where(is_singular, stop_gradient(finite), 0));
}

SlogdetResult slogdet(const Tensor& x) {
  const Stack a = Stack::square("slogdet", x);
  const LuFactor factor = factor_lu("slogdet", a.matrices);
  const Tensor pivots = diagonal_row(factor.lu);
  return {a.as_numbers((sign(pivots) * exchange_signs(factor)).prod(2) + 0),
          a.as_numbers(log(abs(pivots)).sum(2))};
}

}  // namespace numweft::linalg
