#include "nn/activations.h"

#include "base/errors.h"
#include "core/shapes.h"
#include "numweft/nn.h"
#include "ops/elementwise/elementwise.h"

namespace numweft::nn {
namespace {

using ir::Value;

/// Makes a record that is not registered for automatic binding. It is for functions that have
/// parameters besides their operands, and so are bound by hand.
constexpr Elementwise unlisted(std::string_view name, ElementFormula value,
                               ElementPartials derivative = {}) {
  return {.name = name,
          .doc = "",
          .dtypes = Dtypes::kRealFloating,
          .value = value,
          .derivative = derivative};
}

constexpr auto kLeaky = [](Value x, Value slope) { return ir::select(x > 0, x, x * slope); };
constexpr Elementwise kLeakyRelu = unlisted("leaky_relu", kLeaky);
constexpr Elementwise kPrelu = unlisted("prelu", kLeaky);
constexpr Elementwise kElu = unlisted("elu", [](Value x, Value alpha) {
  return ir::select(x > 0, x, alpha * ir::expm1(ir::select(x > 0, 0, x)));
});
constexpr Elementwise kSoftplus = unlisted(
    "softplus",
    [](Value x, Value beta) {
      return ir::select(x * beta > 0, x, 0) + ir::log1p(ir::exp(-ir::abs(x * beta))) / beta;
    },
    [](Value x, Value beta) { return ir::Values{formulas::sigmoid(x * beta), {}}; });
constexpr Elementwise kGelu = unlisted("gelu", [](Value x) { return formulas::gelu(x); });
constexpr Elementwise kGeluTanh = unlisted("gelu", [](Value x) { return formulas::gelu_tanh(x); });
constexpr Elementwise kGeluMul =
    unlisted("gelu_mul", [](Value a, Value b) { return formulas::gelu(a) * b; });
constexpr Elementwise kGeluTanhMul =
    unlisted("gelu_mul", [](Value a, Value b) { return formulas::gelu_tanh(a) * b; });

bool uses_tanh(std::string_view name, const std::string& approximate) {
  return choice_of(name, "approximate", approximate, {"none", "tanh"}) == 1;
}

}  // namespace

// clang-format off
NUMWEFT_DEFINE_UNARY(relu,
    .area = "nn",
    .doc = "max(x, 0). NaN stays.",
    .dtypes = Dtypes::kReal,
    .value = [](Value x) { return formulas::relu(x); });

NUMWEFT_DEFINE_UNARY(sigmoid,
    .area = "nn",
    .doc = "1 / (1 + exp(-x)).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return formulas::sigmoid(x); });

NUMWEFT_DEFINE_UNARY(silu,
    .area = "nn",
    .doc = "x times sigmoid(x).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return formulas::silu(x); });

NUMWEFT_DEFINE_BINARY(relu_mul,
    .area = "nn",
    .doc = "relu(x1) * x2, in one pass.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return formulas::relu(a) * b; });

NUMWEFT_DEFINE_BINARY(sigmoid_mul,
    .area = "nn",
    .doc = "sigmoid(x1) * x2, in one pass.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return formulas::sigmoid(a) * b; });

NUMWEFT_DEFINE_BINARY(silu_mul,
    .area = "nn",
    .doc = "silu(x1) * x2, in one pass.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value a, Value b) { return formulas::silu(a) * b; });
// clang-format on

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return apply_elementwise(kLeakyRelu, {{x, negative_slope}});
}
Tensor elu(const Tensor& x, double alpha) { return apply_elementwise(kElu, {{x, alpha}}); }

Tensor softplus(const Tensor& x, double beta) {
  if (beta == 0) fail<ValueError>("softplus: beta is 0");
  return apply_elementwise(kSoftplus, {{x, beta}});
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  Dims shape = weight.shape();
  while (weight.ndim() == 1 && shape.size() < x.ndim() - 1) shape.push_back(1);
  if (!broadcasts_to(shape, x.shape()))
    fail<ValueError>("prelu: a weight of shape {} does not fit shape {}", weight.shape(),
                     x.shape());
  return apply_elementwise(kPrelu, {{x, weight.reshape(shape)}});
}

Tensor gelu(const Tensor& x, const std::string& approximate) {
  return apply_elementwise(uses_tanh("gelu", approximate) ? kGeluTanh : kGelu, {{Operand(x)}});
}

Tensor gelu_mul(const Operand& x1, const Operand& x2, const std::string& approximate) {
  return apply_elementwise(uses_tanh("gelu_mul", approximate) ? kGeluTanhMul : kGeluMul,
                           {{x1, x2}});
}

}  // namespace numweft::nn
