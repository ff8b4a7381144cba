#include "define.h"

namespace numweft::python {
namespace {

/// As a function and as a method.
template <class Function, class... Extra>
void define_both(nb::module_& module, TensorClass& tensor, const char* name,
                 const Function& function, const Extra&... extra) {
  define(module, name, function, nb::arg(), optional("axis"), nb::kw_only(), extra...);
  define(tensor, name, function, optional("axis"), nb::kw_only(), extra...);
}

template <Tensor (*kFunction)(const Tensor&, const ReduceOptions&)>
Tensor reduce(const Tensor& x, const Axes& axis, bool keepdims) {
  return kFunction(x, {axis, keepdims});
}

template <Tensor (*kFunction)(const Tensor&, const SumOptions&)>
Tensor accumulate(const Tensor& x, const Axes& axis, MaybeDType dtype, bool keepdims) {
  return kFunction(x, {axis, dtype, keepdims});
}

}  // namespace

void bind_reductions(nb::module_& module, TensorClass& tensor) {
  const nb::arg_v keepdims = "keepdims"_a = false;
  define_both(module, tensor, "sum", accumulate<sum>, optional("dtype"), keepdims,
              "The sum, pairwise along every axis. Integers widen to 64 bits.");
  define_both(module, tensor, "prod", accumulate<prod>, optional("dtype"), keepdims,
              "The product. Integers widen to 64 bits.");
  define_both(module, tensor, "mean", reduce<mean>, keepdims,
              "The mean. Integers give the default float.");
  define_both(module, tensor, "max", reduce<max>, keepdims, "The largest element. NaN wins.");
  define_both(module, tensor, "min", reduce<min>, keepdims, "The smallest element. NaN wins.");
  define_both(module, tensor, "all", reduce<all>, keepdims, "Whether no element is zero.");
  define_both(module, tensor, "any", reduce<any>, keepdims, "Whether some element is not zero.");
}

}  // namespace numweft::python
