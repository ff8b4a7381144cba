// What numweft.sparse is made of. Its classes and SciPy's signatures are in Python.

#include <nanobind/stl/variant.h>

#include "define.h"
#include "file_objects.h"
#include "subscripts.h"

namespace numweft::python {

using sparse::Array;
using sparse::Array24;
namespace solvers = sparse::linalg;
using solvers::LinearOperator;
using solvers::SparseLU;
using solvers::SparseQR;

NUMWEFT_CLASS_CONVERTER(Array, "Array");
NUMWEFT_CLASS_CONVERTER(Array24, "Array24");
NUMWEFT_CLASS_CONVERTER(SparseLU, "Factors");
NUMWEFT_CLASS_CONVERTER(SparseQR, "Reflections");
#undef NUMWEFT_CLASS_CONVERTER

/// A Python function that outlives the call which it is passed to. It may be None.
template <class Result, class Parameter>
struct Converter<std::function<Result(Parameter)>> {
  static constexpr auto kName = nb::detail::const_name("object");
  static std::function<Result(Parameter)> convert(nb::handle function) {
    if (function.is_none()) return nullptr;
    return [function](Parameter x) {
      const nb::gil_scoped_acquire acquired;
      [[maybe_unused]] const nb::object result = function(x);
      if constexpr (!std::is_void_v<Result>) return python::convert<Result>(result);
    };
  }
};

/// One of ours; a tuple of the shape, four products, the dtype, the device, and whether it may be
/// traced; or an expression, which is a tuple of an operation's name and its operands.
template <>
struct Converter<LinearOperator> {
  static constexpr auto kName = nb::detail::const_name("object");
  static LinearOperator convert(nb::handle object) {
    if (const Tensor* const x = as_tensor(object)) return *x;
    if (nb::isinstance<Array>(object)) return nb::cast<Array>(object);
    if (nb::isinstance<SparseLU>(object)) return nb::cast<SparseLU>(object);
    if (nb::isinstance<LinearOperator>(object)) return nb::cast<LinearOperator>(object);
    if (nb::isinstance<nb::str>(object[0])) return evaluate(object);
    const auto product = [&](int i) { return python::convert<solvers::Product>(object[i]); };
    return {python::convert<Dims>(object[0]),
            product(1),
            {product(2), product(3), product(4), python::convert<DType>(object[5]),
             python::convert<Device>(object[6]), python::convert<bool>(object[7])}};
  }

  static LinearOperator evaluate(nb::handle expression) {
    const auto operation = python::convert<std::string>(expression[0]);
    const LinearOperator a = convert(expression[1]);
    if (operation == "adjoint") return a.adjoint();
    if (operation == "transpose") return a.T();
    if (operation == "negative") return -a;
    if (operation == "multiply") return a * python::convert<Scalar>(expression[2]);
    const LinearOperator b = convert(expression[2]);
    return operation == "add" ? a + b : operation == "subtract" ? a - b : a.dot(b);
  }
};

namespace {

using MaybeOperator = std::optional<LinearOperator>;
using MaybeReal = std::optional<double>;
using Text = std::string;

void bind_arrays(nb::module_& scope) {
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Array> array(scope, "Array", nb::is_weak_referenceable());
  array.def_prop_ro("format", &Array::format)
      .def_prop_ro("shape", &Array::shape)
      .def_prop_ro("data", [](const Array& a) { return a.data(); })
      .def("row", &Array::row, released)
      .def("col", &Array::col, released)
      .def("indices", &Array::indices, released)
      .def("indptr", &Array::indptr, released)
      .def("toarray", &Array::toarray, released)
      .def("transpose", &Array::T)
      .def("conj", &Array::conj, released)
      .def("without_zeros", &Array::without_zeros, released);
  define(array, "with_data", [](const Array& a, const Tensor& data) { return a.with_data(data); });
  define(array, "to_device", [](const Array& a, Device device) { return a.to_device(device); });
  define(array, "asformat", [](const Array& a, const Text& format) { return a.asformat(format); });
  define(
      array, "sum", [](const Array& a, MaybeInteger axis) { return a.sum(axis); },
      optional("axis"));
  define(array, "diagonal", [](const Array& a, int64_t k) { return a.diagonal(k); });
  array.def(
      "getitem",
      [](const Array& a, nb::handle key) {
        const std::vector<Index> subscript = subscript_of(key, a.data());
        return without_gil([&] { return sparse::getitem(a, subscript); });
      },
      "key"_a.none());
  define(array, "multiply", [](const Array& a, const Operand& b) { return a * b; });
  define(array, "divide", [](const Array& a, const Operand& b) { return a / b; });
  define(array, "matmul", [](const Array& a, const Tensor& b) { return matmul(a, b); });
  define(array, "rmatmul", [](const Array& b, const Tensor& a) { return matmul(a, b); });
  using Binary = Array (*)(const Array&, const Array&);
  for (const auto& [name, function] :
       std::initializer_list<std::pair<const char*, Binary>>{{"add", sparse::add},
                                                             {"subtract", sparse::subtract},
                                                             {"multiply", sparse::multiply},
                                                             {"matmul", sparse::matmul},
                                                             {"kron", sparse::kron}})
    define(scope, name, function);

  define(scope, "from_dense", [](const Text& format, const Tensor& x) {
    return format == "coo"   ? sparse::coo_array(x)
           : format == "csr" ? sparse::csr_array(x)
                             : sparse::csc_array(x);
  });
  define(
      scope, "from_parts",
      [](const Text& format, const Tensor& data, const Tensor& first, const Tensor& second,
         const std::optional<Dims>& shape) {
        return format == "coo"   ? sparse::coo_array(data, first, second, {shape})
               : format == "csr" ? sparse::csr_array(data, first, second, {shape})
                                 : sparse::csc_array(data, first, second, {shape});
      },
      "format"_a, "data"_a, "first"_a, "second"_a, optional("shape"));
  define(
      scope, "eye_array",
      [](int64_t m, MaybeInteger n, int64_t k, MaybeDType dtype, MaybeDevice device) {
        return sparse::eye_array(m, n, {k, dtype, device});
      },
      "m"_a, optional("n"), "k"_a = 0, optional("dtype"), optional("device"));
  define(
      scope, "diags_array",
      [](const Tensors& diagonals, const std::vector<int64_t>& offsets,
         const std::optional<Dims>& shape) {
        return sparse::diags_array(diagonals, offsets, {shape});
      },
      "diagonals"_a, "offsets"_a, optional("shape"));

  nb::class_<Array24> pruned(scope, "Array24", nb::is_weak_referenceable(),
                             "A matrix that keeps two of every four neighbours along its rows.");
  pruned.def_prop_ro("shape", &Array24::shape, "That of the whole matrix.")
      .def_prop_ro("dtype", &Array24::dtype, "That of its values.")
      .def_prop_ro("device", &Array24::device, "Where it is.")
      .def_prop_ro(
          "data", [](const Array24& a) { return a.data(); }, "What each row keeps, in order.")
      .def("toarray", &Array24::toarray, released, "The dense matrix, with zeros for the rest.")
      .def("__matmul__",
           wrap(
               "matmul", +[](const Array24& a, const Tensor& b) { return matmul(a, b); }))
      .def("__rmatmul__",
           wrap("matmul", +[](const Array24& b, const Tensor& a) { return matmul(a, b); }));
  pruned.attr("__array_ufunc__") = nb::none();
  define(scope, "prune_24", sparse::prune_24, "x"_a,
         "Keeps the two largest magnitudes of each four neighbours along the rows.");

  define(
      scope, "load_npz",
      [](const File<FileSource>& file, MaybeDType dtype, MaybeDevice device) {
        return sparse::load_npz(file.endpoint, {dtype, device});
      },
      "file"_a, optional("dtype"), optional("device"));
  define(scope, "save_npz", [](const File<FileTarget>& file, const Array& a, bool compressed) {
    sparse::save_npz(file.endpoint, a, compressed);
  });
  define(
      scope, "mmread",
      [](const File<FileSource>& file, MaybeDType dtype, MaybeDevice device) {
        return sparse::mmread(file.endpoint, {dtype, device});
      },
      "source"_a, optional("dtype"), optional("device"));
  define(
      scope, "mmwrite",
      [](const File<FileTarget>& file, const std::optional<Array>& a, const MaybeTensor& dense,
         const Text& comment, const MaybeText& field, MaybeInteger precision,
         const Text& symmetry) {
        const sparse::MmWriteOptions options{comment, field, precision, symmetry};
        a ? sparse::mmwrite(file.endpoint, *a, options)
          : sparse::mmwrite(file.endpoint, *dense, options);
      },
      "target"_a, optional("a"), optional("dense"), "comment"_a = "", optional("field"),
      optional("precision"), "symmetry"_a = "general");
}

std::pair<Tensor, int64_t> solve(const Text& method, const LinearOperator& a, const Tensor& b,
                                 const MaybeTensor& x0, double rtol, double atol,
                                 MaybeInteger maxiter, const MaybeOperator& m,
                                 const std::function<void(const Tensor&)>& callback,
                                 const MaybeOperator& m2, double parameter, int64_t restart,
                                 int64_t outer_k, MaybeInteger max_inner,
                                 const std::function<void(double)>& residual_callback) {
  const solvers::SolveOptions options{x0, rtol, atol, maxiter, m, callback};
  const solvers::GmresOptions cycle{restart, outer_k, max_inner, residual_callback};
  const solvers::Solution found = method == "cg"         ? cg(a, b, options)
                                  : method == "cgs"      ? cgs(a, b, options)
                                  : method == "bicgstab" ? bicgstab(a, b, options)
                                  : method == "minres"   ? minres(a, b, options, parameter)
                                  : method == "qmr"      ? qmr(a, b, options, m2)
                                  : method == "gmres"    ? gmres(a, b, options, cycle)
                                  : method == "lgmres"   ? lgmres(a, b, options, cycle)
                                  : method == "jacobi"
                                      ? jacobi(a.matrix().value(), b, options, parameter)
                                      : sor(a.matrix().value(), b, options, parameter);
  return {found.x, found.info};
}

Tensors decompose(const Text& method, const LinearOperator& a, int64_t k, const Text& which,
                  double tol, const MaybeTensor& v0, MaybeInteger ncv, MaybeInteger maxiter,
                  const MaybeOperator& m, const std::optional<Scalar>& sigma,
                  const MaybeOperator& m_inverse, const MaybeOperator& shifted_inverse) {
  const solvers::EigenOptions options{m,   sigma,     which,          v0, ncv, maxiter,
                                      tol, m_inverse, shifted_inverse};
  if (method == "svds") {
    const auto [u, s, vh] = svds(a, k, options);
    return {u, s, vh};
  }
  const auto [values, vectors] = method == "eigsh" ? eigsh(a, k, options) : eigs(a, k, options);
  return {values, vectors};
}

void bind_solvers(nb::module_& scope) {
  const nb::call_guard<nb::gil_scoped_release> released;
  const nb::class_<LinearOperator> opaque(scope, "Operator", nb::is_weak_referenceable());
  define(scope, "apply", [](const LinearOperator& a, const Tensor& x, bool is_adjoint) {
    return is_adjoint ? a.adjoint()(x) : a(x);
  });
  define(scope, "shape_and_dtype",
         [](const LinearOperator& a) { return std::pair(a.shape(), a.dtype()); });
  define(scope, "solve", solve, "method"_a, "a"_a, "b"_a, "x0"_a.none(), "rtol"_a, "atol"_a,
         "maxiter"_a.none(), optional("m"), optional("callback"), optional("m2"),
         "parameter"_a = 0.0, "restart"_a = 20, "outer_k"_a = 0, optional("max_inner"),
         optional("residual_callback"));
  define(scope, "decompose", decompose, "method"_a, "a"_a, "k"_a, "which"_a, "tol"_a,
         optional("v0"), optional("ncv"), optional("maxiter"), optional("m"), optional("sigma"),
         optional("m_inverse"), optional("shifted_inverse"));

  nb::class_<SparseLU> lu(scope, "Factors", nb::is_weak_referenceable());
  lu.def_prop_ro("shape", &SparseLU::shape)
      .def_prop_ro("nnz", &SparseLU::nnz)
      .def("lower", &SparseLU::L, released)
      .def("upper", &SparseLU::U, released)
      .def("perm_r", &SparseLU::perm_r, released)
      .def("perm_c", &SparseLU::perm_c, released);
  define(lu, "solve", [](const SparseLU& self, const Tensor& b, const Text& trans) {
    return self.solve(b, trans);
  });
  define(lu, "refactor", [](const SparseLU& self, const Array& a) { return self.refactor(a); });
  nb::class_<SparseQR> qr(scope, "Reflections", nb::is_weak_referenceable());
  qr.def_prop_ro("shape", &SparseQR::shape)
      .def_prop_ro("dtype", &SparseQR::dtype)
      .def_prop_ro("device", &SparseQR::device)
      .def("upper", &SparseQR::R, released)
      .def("perm_c", &SparseQR::perm_c, released);
  define(qr, "solve", [](const SparseQR& self, const Tensor& b) { return self.solve(b); });
  define(qr, "refactor", [](const SparseQR& self, const Array& a) { return self.refactor(a); });

  define(
      scope, "splu",
      [](const Array& a, const MaybeText& order, MaybeReal threshold) {
        return solvers::splu(a, {order, threshold});
      },
      "a"_a, optional("order"), optional("threshold"));
  define(
      scope, "spsolve",
      [](const Array& a, const Tensor& b, const MaybeText& order) {
        return solvers::spsolve(a, b, {order});
      },
      "a"_a, "b"_a, optional("order"));
  define(scope, "spsolve_triangular",
         [](const Array& a, const Tensor& b, bool lower, bool unit_diagonal) {
           return solvers::spsolve_triangular(a, b, {lower, unit_diagonal});
         });
  define(
      scope, "spilu",
      [](const Array& a, MaybeReal drop_tol, MaybeReal fill_factor, MaybeInteger level) {
        return solvers::spilu(a, {drop_tol, fill_factor, level});
      },
      "a"_a, optional("drop_tol"), optional("fill_factor"), optional("level"));
  define(scope, "ichol", solvers::ichol);
  define(scope, "qr", solvers::qr);
  define(scope, "amg", [](const Array& a, double theta, int64_t max_coarse) {
    return solvers::amg(a, {theta, max_coarse});
  });
}

}  // namespace

void bind_sparse(nb::module_& module) {
  nb::module_ scope = area(module, "sparse");
  bind_arrays(scope);
  bind_solvers(scope);
}

}  // namespace numweft::python
