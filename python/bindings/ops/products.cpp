#include "quantized.h"

namespace numweft::python {
namespace {

template <auto kFunction>
auto with_options(const Tensor& x1, const Tensor& x2, const MaybeDestination& out,
                  MaybeDType out_dtype, const std::string& precision,
                  const std::optional<std::string>& kernel) {
  return kFunction(x1, x2, {out, out_dtype, precision, kernel.value_or("")});
}

/// `matmul` returns `out` itself.
TensorObject multiply(Argument<Tensor> x1, Argument<Tensor> x2, Argument<MaybeDestination> out,
                      Argument<MaybeDType> out_dtype, Argument<std::string> precision,
                      Argument<std::optional<std::string>> kernel) {
  constexpr Tensor (*kDense)(const Tensor&, const Tensor&, const MatmulOptions&) = matmul;
  return result_or_out(
      wrap("matmul", with_options<kDense>)(x1, x2, out, out_dtype, precision, kernel), out.object);
}

EinsumOptions einsum_options(nb::handle optimize) {
  if (nb::isinstance<nb::bool_>(optimize)) return {nb::cast<bool>(optimize)};
  if (optimize.equal(nb::str("greedy")) || optimize.equal(nb::str("optimal"))) return {};
  const char* const advice =
      R"(einsum: optimize is a bool, "greedy", or a list of pairs of positions)";
  if (!nb::isinstance<nb::list>(optimize) && !nb::isinstance<nb::tuple>(optimize))
    throw ValueError(advice);
  EinsumOptions options;
  for (const nb::handle item : optimize) {
    if (nb::isinstance<nb::str>(item) && item.equal(nb::str("einsum_path"))) continue;
    const Dims pair = Argument<Dims>{item}.get("einsum");
    if (pair.size() != 2) throw ValueError(advice);
    options.path.emplace_back(pair[0], pair[1]);
  }
  return options;
}

void bind_other_products(nb::module_& module) {
  module.def(
      "register_matmul",
      [](Argument<std::string> name,
         const nb::typed<nb::callable, Tensor(Tensor, Tensor)>& function) {
        register_matmul(name.get("register_matmul"), [function](const Tensor& a, const Tensor& b) {
          const nb::gil_scoped_acquire acquired;
          return Argument<Tensor>{function(a, b)}.get("matmul: the registered product's result");
        });
      },
      "name"_a, "fn"_a,
      "Makes `kernel=name` call `fn(a, b)`, on two stacks of matrices of one dtype.");
  define(
      module, "scaled_matmul",
      [](const Tensor& a, const Tensor& b, const Operand& scale_a, const Operand& scale_b,
         DType out_dtype) { return scaled_matmul(a, b, scale_a, scale_b, {out_dtype}); },
      "a"_a, "b"_a, "scale_a"_a, "scale_b"_a, nb::kw_only(), "out_dtype"_a,
      "(a @ b) * scale_a * scale_b, for 8-bit floats above all. A scale is one number, or has "
      "an element for each row of a, each column of b, or each block of its factor.");
  define(
      module, "grouped_matmul",
      [](const Tensor& a, const Weights& b, const Tensor& offsets) {
        return std::visit([&](const auto& w) { return grouped_matmul(a, w, offsets); }, b);
      },
      "a"_a, "b"_a, "offsets"_a,
      "Rows offsets[g - 1] up to offsets[g] of a, times b[g]. The first run starts at 0, which "
      "offsets may hold as well.");
  define(
      module, "semiring_matmul", semiring_matmul, "a"_a, "b"_a, "semiring"_a,
      "A product with other operations: min_plus, max_plus, max_min, min_max, or_and or plus_max.");
  define(module, "kron", kron, "a"_a, "b"_a, "The Kronecker product.");
  module.def(
      "einsum",
      [](Argument<std::string> subscripts, const nb::args& given, nb::handle optimize) {
        const std::string text = subscripts.get("einsum");
        const Tensors operands = Argument<Tensors>{given}.get("einsum");
        const EinsumOptions options = einsum_options(optimize);
        return without_gil([&] { return einsum(text, operands, options); });
      },
      "subscripts"_a, "operands"_a, "optimize"_a = true,
      "Sums of products over labelled axes. `optimize` may give their order, as a list of pairs.");
}

}  // namespace

void bind_products(nb::module_& module, TensorClass& tensor) {
  nb::class_<MatmulPlan>(module, "MatmulPlan", "How a product is computed.")
      .def_ro("kernel", &MatmulPlan::kernel, "The name of the kernel that would run.")
      .def_ro("detail", &MatmulPlan::detail, "For people to read. The wording may change.")
      .def("__repr__",
           [](const MatmulPlan& plan) { return plan.kernel + " (" + plan.detail + ")"; });

  const auto define_product = [&](const char* name, const auto& function, const char* doc) {
    module.def(name, function, "x1"_a, "x2"_a, optional("out"), nb::kw_only(),
               optional("out_dtype"), "precision"_a = "full", optional("kernel"), doc);
  };
  define_product(
      "matmul", multiply,
      "The matrix product, with NumPy's rules for vectors and batches. `kernel` forces a "
      "GPU kernel: \"simple\", \"tiled\", \"shared\", \"wmma\" or \"wgmma\".");
  define_product("explain_matmul", wrap("explain_matmul", with_options<explain_matmul>),
                 "What `matmul` would do with these arguments.");

  module.def(
      "tensordot",
      [](Argument<Tensor> x1, Argument<Tensor> x2, nb::handle axes) {
        const Tensor a = x1.get("tensordot");
        const Tensor b = x2.get("tensordot");
        if (as_number(axes)) {
          const int64_t count = Argument<int64_t>{axes}.get("tensordot");
          return without_gil([&] { return tensordot(a, b, count); });
        }
        const std::vector<Dims> lists = Argument<std::vector<Dims>>{axes}.get("tensordot");
        if (lists.size() != 2) throw ValueError("tensordot: axes is a count, or two lists of axes");
        return without_gil([&] { return tensordot(a, b, lists[0], lists[1]); });
      },
      "x1"_a, "x2"_a, "axes"_a = 2, "Sums products over some axes of each array.");
  define(module, "vecdot", vecdot, "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
         "The sum of conj(x1) * x2 along an axis.");

  bind_other_products(module);

  tensor.def("__matmul__", [](const Tensor& a, Argument<Tensor> given) {
    if (takes_over_operators(given.object)) return nb::borrow<TensorObject>(Py_NotImplemented);
    const Tensor b = given.get("matmul");
    return nb::borrow<TensorObject>(nb::cast(without_gil([&] { return matmul(a, b); })));
  });
  tensor.def("__rmatmul__",
             wrap("matmul", +[](const Tensor& b, const Tensor& a) { return matmul(a, b); }));
  tensor.def("__imatmul__", [](nb::pointer_and_handle<Tensor> a, Argument<Tensor> given) {
    const Tensor b = given.get("matmul");
    without_gil([&] { matmul(*a.p, b, {.out = *a.p}); });
    return nb::borrow<TensorObject>(a.h);
  });
}

}  // namespace numweft::python
