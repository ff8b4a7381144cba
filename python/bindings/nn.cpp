#include "define.h"

namespace numweft::python {

void bind_nn(nb::module_& module) {
  nb::module_ scope = area(module, "nn");
  define(
      scope, "linear",
      [](const Tensor& x, const Tensor& weight, const MaybeTensor& bias,
         const std::optional<std::string>& activation, const MaybeTensor& residual) {
        return nn::linear(x, weight, bias, {activation.value_or(""), residual});
      },
      "x"_a, "weight"_a, optional("bias"), nb::kw_only(), optional("activation"),
      optional("residual"),
      "activation(x @ weight.T + bias) + residual, in the product's own kernel.");
}

}  // namespace numweft::python
