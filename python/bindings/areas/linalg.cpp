

#include "define.h"

namespace numweft::python {

template <>
struct Converter<linalg::Order> {
  static constexpr auto kName = nb::detail::const_name("float | str");
  static linalg::Order convert(nb::handle object) {
    return nb::isinstance<nb::str>(object) ? linalg::Order(python::convert<std::string>(object))
                                           : python::convert<double>(object);
  }
};

namespace {

using namespace linalg;
using Text = const std::string&;
using Pair = std::pair<Tensor, Tensor>;

/// SciPy numbers the three as well as naming them.
struct Transposition {
  std::string letter;
};

}  // namespace

template <>
struct Converter<Transposition> {
  static constexpr auto kName = nb::detail::const_name("int | str");
  static Transposition convert(nb::handle object) {
    if (nb::isinstance<nb::str>(object)) return {python::convert<std::string>(object)};
    const auto number = python::convert<int64_t>(object);
    return {number >= 0 && number <= 2 ? std::string(1, "NTC"[number]) : std::to_string(number)};
  }
};

namespace {

void bind_solvers(nb::module_& scope) {
  define(
      scope, "cholesky", [](const Tensor& x, bool upper) { return cholesky(x, {upper}); }, "x"_a,
      nb::kw_only(), "upper"_a = false,
      "The lower triangular L for which x is L @ Lᴴ, or its upper counterpart.");
  define(
      scope, "cho_factor",
      [](const Tensor& a, bool lower) { return std::pair(cho_factor(a, lower).c, lower); }, "a"_a,
      "lower"_a = false, "Cholesky's factor, as cho_solve takes it.");
  define(
      scope, "cho_solve",
      [](const std::pair<Tensor, bool>& factor, const Tensor& b) {
        return cho_solve({factor.first, factor.second}, b);
      },
      "c_and_lower"_a, "b"_a, "Solves with the result of cho_factor.");
  define(
      scope, "lu_factor",
      [](const Tensor& a) {
        const LuFactor factor = lu_factor(a);
        return Pair(factor.lu, factor.piv);
      },
      "a"_a, "L and U in one matrix, and the row that each row was exchanged with.");
  define(
      scope, "lu_solve",
      [](const Pair& factor, const Tensor& b, const Transposition& trans) {
        return lu_solve({factor.first, factor.second}, b, trans.letter);
      },
      "lu_and_piv"_a, "b"_a, "trans"_a = 0,
      "Solves with the result of lu_factor: 1 for the transpose, 2 for the conjugate transpose.");
  define(scope, "solve", solve, "x1"_a, "x2"_a, "The x for which x1 @ x is x2.");
  define(scope, "inv", inv, "x"_a, "The inverse of each matrix.");
  define(
      scope, "solve_triangular",
      [](const Tensor& a, const Tensor& b, const Transposition& trans, bool lower,
         bool unit_diagonal) {
        return solve_triangular(a, b, {trans.letter, lower, unit_diagonal});
      },
      "a"_a, "b"_a, "trans"_a = 0, "lower"_a = false, "unit_diagonal"_a = false,
      "Solves with one triangle of a.");
  define(scope, "solve_banded", solve_banded, "l_and_u"_a, "ab"_a, "b"_a,
         "Solves with the matrix whose element (i, j) is ab[u + i - j, j].");
  define(scope, "det", det, "x"_a, "The determinant of each matrix.");
  define(scope, "pinv", pinv, "x"_a, nb::kw_only(), optional("rtol"),
         "The pseudo-inverse, without the singular values up to rtol times the largest.");
  define(scope, "matrix_rank", matrix_rank, "x"_a, nb::kw_only(), optional("rtol"),
         "How many singular values are above rtol times the largest.");
  define(
      scope, "lstsq",
      [](const Tensor& a, const Tensor& b, std::optional<double> rcond) {
        const LstsqResult found = lstsq(a, b, rcond);
        return std::tuple(found.x, found.residuals, found.rank, found.s);
      },
      "a"_a, "b"_a, optional("rcond"),
      "The least-squares solution, the squared residuals, the rank and the singular values.");
}

void bind_spectra(nb::module_& scope) {
  define(scope, "eigvalsh", eigvalsh, "x"_a, "UPLO"_a = "L",
         "The eigenvalues of a Hermitian matrix, rising.");
  define(scope, "eigvals", eigvals, "x"_a,
         "The complex eigenvalues. The iteration runs on the host.");
  define(scope, "svdvals", svdvals, "x"_a, "The singular values, falling.");
  define(
      scope, "polar",
      [](const Tensor& a, Text side) {
        const PolarResult found = polar(a, side);
        return Pair(found.u, found.p);
      },
      "a"_a, "side"_a = "right",
      "A unitary u and a Hermitian p, for which a is u @ p, or p @ u for the left side.");
  define(
      scope, "schur",
      [](const Tensor& a, Text output) {
        const SchurResult found = schur(a, output);
        return Pair(found.t, found.z);
      },
      "a"_a, "output"_a = "real",
      "T and Z, for which a is Z @ T @ Zᴴ. The iteration runs on the host.");
  define(
      scope, "rsf2csf",
      [](const Tensor& t, const Tensor& z) {
        const SchurResult found = rsf2csf(t, z);
        return Pair(found.t, found.z);
      },
      "T"_a, "Z"_a, "The complex Schur form, from the real one. It runs on the host.");
  define(
      scope, "qz",
      [](const Tensor& a, const Tensor& b, Text output) {
        const QzResult found = qz(a, b, output);
        return std::tuple(found.aa, found.bb, found.q, found.z);
      },
      "A"_a, "B"_a, "output"_a = "real",
      "AA, BB, Q and Z, for which A is Q @ AA @ Zᴴ, and B likewise. It runs on the host.");
}

void bind_matrix_functions(nb::module_& scope) {
  define(scope, "matrix_power", matrix_power, "x"_a, "n"_a, "A whole power of each matrix.");
  define(scope, "expm", expm, "A"_a, "The exponential of each matrix.");
  define(scope, "sqrtm", sqrtm, "A"_a, "The principal square root. It runs on the host.");
  define(scope, "logm", logm, "A"_a, "The principal logarithm. It runs on the host.");
  define(scope, "signm", signm, "A"_a, "The matrix sign function. It runs on the host.");
  define(scope, "fractional_matrix_power", fractional_matrix_power, "A"_a, "t"_a,
         "The principal power. It runs on the host.");
  scope.def(
      "funm",
      [](Argument<Tensor> a, const nb::typed<nb::callable, Tensor(Tensor)>& func) {
        return funm(a.get("funm"),
                    [&](const Tensor& values) { return import_array(func(values), {}); });
      },
      "A"_a, "func"_a,
      "A function of a matrix. func is given its eigenvalues, as complex128 on the CPU.");
}

void bind_norms_and_products(nb::module_& scope) {
  define(
      scope, "vector_norm",
      [](const Tensor& x, const std::optional<Axes>& axis, bool keepdims, double ord) {
        return vector_norm(x, {axis.value_or(Axes()), keepdims, ord});
      },
      "x"_a, nb::kw_only(), optional("axis"), "keepdims"_a = false, "ord"_a = 2,
      "The norm along these axes, or all. No square overflows on the way.");
  define(
      scope, "matrix_norm",
      [](const Tensor& x, bool keepdims, const Order& ord) {
        return matrix_norm(x, {keepdims, ord});
      },
      "x"_a, nb::kw_only(), "keepdims"_a = false, "ord"_a = "fro",
      "The norm of each matrix: fro, nuc, 1, 2, inf, or the negative of such a number.");
  define(
      scope, "norm",
      [](const Tensor& x, const std::optional<Order>& ord, const std::optional<Axes>& axis,
         bool keepdims) { return norm(x, {ord, axis.value_or(Axes()), keepdims}); },
      "x"_a, optional("ord"), optional("axis"), "keepdims"_a = false,
      "A vector norm for one axis, and a matrix norm for two.");
  define(
      scope, "cond",
      [](const Tensor& x, const std::optional<Order>& p) { return cond(x, p.value_or(2.0)); },
      "x"_a, optional("p"), "The condition number in the norm p, or in the 2-norm.");
  define(scope, "cross", cross, "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
         "The cross product of vectors of 3.");
  define(scope, "outer", outer, "x1"_a, "x2"_a, "The outer product of two vectors.");
  define(scope, "khatri_rao", khatri_rao, "a"_a, "b"_a,
         "The Kronecker product of each pair of columns.");
  define(scope, "diagonal", diagonal, "x"_a, nb::kw_only(), "offset"_a = 0,
         "A diagonal of each matrix, as a read-only view.");
  define(
      scope, "trace",
      [](const Tensor& x, int64_t offset, MaybeDType dtype) { return trace(x, {offset, dtype}); },
      "x"_a, nb::kw_only(), "offset"_a = 0, optional("dtype"),
      "The sum of a diagonal of each matrix.");
}

/// The package gives these functions' results their names.
void bind_named_results(nb::module_ scope) {
  define(scope, "lu", [](const Tensor& a, bool permute_l, bool p_indices) {
    const LuResult found = lu(a, {p_indices, permute_l});
    return permute_l ? Tensors{found.l, found.u} : Tensors{found.p, found.l, found.u};
  });
  define(scope, "slogdet", [](const Tensor& x) {
    const SlogdetResult found = slogdet(x);
    return Tensors{found.sign, found.logabsdet};
  });
  define(scope, "qr", [](const Tensor& x, Text mode) {
    const QrResult found = qr(x, mode);
    return mode == "r" ? Tensors{found.r} : Tensors{found.q, found.r};
  });
  define(scope, "eigh", [](const Tensor& x, Text uplo) {
    const EigResult found = eigh(x, uplo);
    return Tensors{found.eigenvalues, found.eigenvectors};
  });
  define(scope, "eig", [](const Tensor& x) {
    const EigResult found = eig(x);
    return Tensors{found.eigenvalues, found.eigenvectors};
  });
  define(scope, "svd", [](const Tensor& x, bool full_matrices) {
    const SvdResult found = svd(x, {full_matrices});
    return Tensors{found.u, found.s, found.vh};
  });
}

void bind_tensor_decompositions(nb::module_ scope) {
  using namespace linalg::tensor;
  const IterationOptions usual;
  define(scope, "unfold", unfold, "x"_a, "mode"_a,
         "The matrix whose rows are along an axis, with the others in their order.");
  define(scope, "fold", fold, "matrix"_a, "mode"_a, "shape"_a, "The inverse of unfold.");
  define(scope, "mode_dot", mode_dot, "x"_a, "matrix"_a, "mode"_a,
         "Multiplies each line along an axis by a matrix or a vector.");
  define(
      scope, "hosvd",
      [](const Tensor& x, const std::optional<Dims>& rank) {
        const TuckerResult found = hosvd(x, rank.value_or(Dims()));
        return std::pair(found.core, found.factors);
      },
      "x"_a, optional("rank"), "The core, and the leading singular vectors of each unfolding.");
  define(
      scope, "tucker",
      [](const Tensor& x, const Dims& rank, int64_t n_iter_max, double tol) {
        const TuckerResult found = tucker(x, rank, {n_iter_max, tol});
        return std::pair(found.core, found.factors);
      },
      "x"_a, "rank"_a, nb::kw_only(), "n_iter_max"_a = usual.n_iter_max, "tol"_a = usual.tol,
      "A core and orthonormal factors, by orthogonal iteration.");
  define(
      scope, "parafac",
      [](const Tensor& x, int64_t rank, int64_t n_iter_max, double tol) {
        const ParafacResult found = parafac(x, rank, {n_iter_max, tol});
        return std::pair(found.weights, found.factors);
      },
      "x"_a, "rank"_a, nb::kw_only(), "n_iter_max"_a = usual.n_iter_max, "tol"_a = usual.tol,
      "The weights and factors of a sum of outer products, by alternating least squares.");
  define(scope, "tensor_train", tensor_train, "x"_a, "rank"_a,
         "A chain of cores, each of shape [rank, size, next rank].");
}

}  // namespace

void bind_linalg(nb::module_& module) {
  nb::module_ scope = area(module, "linalg");
  bind_solvers(scope);
  bind_spectra(scope);
  bind_matrix_functions(scope);
  bind_norms_and_products(scope);
  bind_named_results(area(module, "results"));
  bind_tensor_decompositions(area(module, "linalg_tensor"));
}

}  // namespace numweft::python
