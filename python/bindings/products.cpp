#include "define.h"

namespace numweft::python {
namespace {

template <auto kFunction>
auto with_options(const Tensor& x1, const Tensor& x2, const MaybeTensor& out, MaybeDType out_dtype,
                  const std::string& precision, const std::optional<std::string>& kernel) {
  return kFunction(x1, x2, {out, out_dtype, precision, kernel.value_or("")});
}

using Result = nb::typed<nb::object, Tensor>;

/// `matmul` returns `out` itself.
Result multiply(Argument<Tensor> x1, Argument<Tensor> x2, Argument<MaybeTensor> out,
                Argument<MaybeDType> out_dtype, Argument<std::string> precision,
                Argument<std::optional<std::string>> kernel) {
  Tensor result = wrap("matmul", with_options<matmul>)(x1, x2, out, out_dtype, precision, kernel);
  return nb::borrow<Result>(out.object.is_none() ? nb::cast(std::move(result))
                                                 : nb::borrow(out.object));
}

}  // namespace

void bind_products(nb::module_& module, TensorClass& tensor) {
  nb::class_<MatmulPlan>(module, "MatmulPlan", "How a product is computed.")
      .def_ro("kernel", &MatmulPlan::kernel)
      .def_ro("detail", &MatmulPlan::detail, "For people to read. The wording may change.")
      .def("__repr__",
           [](const MatmulPlan& plan) { return plan.kernel + " (" + plan.detail + ")"; });

  const auto define_product = [&](const char* name, const auto& function, const char* doc) {
    module.def(name, function, nb::arg(), nb::arg(), nb::kw_only(), optional("out"),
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
        if (as_scalar(axes)) {
          const int64_t count = Argument<int64_t>{axes}.get("tensordot");
          return without_gil([&] { return tensordot(a, b, count); });
        }
        const std::vector<Dims> lists = Argument<std::vector<Dims>>{axes}.get("tensordot");
        if (lists.size() != 2) throw ValueError("tensordot: axes is a count, or two lists of axes");
        return without_gil([&] { return tensordot(a, b, lists[0], lists[1]); });
      },
      nb::arg(), nb::arg(), nb::kw_only(), "axes"_a = 2,
      "Sums products over some axes of each array.");
  define(module, "vecdot", vecdot, nb::arg(), nb::arg(), nb::kw_only(), "axis"_a = -1,
         "The sum of conj(x1) * x2 along an axis.");

  tensor.def("__matmul__",
             wrap("matmul", +[](const Tensor& a, const Tensor& b) { return matmul(a, b); }));
  tensor.def("__rmatmul__",
             wrap("matmul", +[](const Tensor& b, const Tensor& a) { return matmul(a, b); }));
  tensor.def("__imatmul__", [](nb::pointer_and_handle<Tensor> a, Argument<Tensor> given) {
    const Tensor b = given.get("matmul");
    without_gil([&] { matmul(*a.p, b, {.out = *a.p}); });
    return nb::borrow<Result>(a.h);
  });
}

}  // namespace numweft::python
