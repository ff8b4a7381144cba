#include "nn/activations.h"

#include "base/errors.h"
#include "core/shapes.h"
#include "numweft/nn.h"
#include "ops/elementwise/elementwise.h"

namespace numweft::nn {
namespace {

using ir::Value;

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

/// x within bounds, with a derivative of 0 at the bounds themselves. NaN stays.
Value clamped(Value x, const ir::Term& low, const ir::Term& high) {
  return ir::differentiated_as(ir::minimum(ir::maximum(x, low), high),
                               ir::select((x > low) & (x < high), x, 0));
}

Value hard_gate(Value x) { return clamped(x + 3, 0, 6) / 6; }

/// With e = exp(x), tanh(softplus(x)) is n / (n + 2) for n = e (e + 2). From 20 on that rounds
/// to 1.
constexpr int kMishSaturation = 20;
Value mish_gate(Value x) {
  const Value e = ir::exp(ir::minimum(x, kMishSaturation));
  return e * (e + 2) / ir::fma(e, e + 2, 2);
}

Value mish_slope(Value x) {
  const Value bounded = ir::minimum(x, kMishSaturation);
  const Value e = ir::exp(bounded);
  const Value inverse = 1 / ir::fma(e, e + 2, 2);
  return mish_gate(x) + formulas::gated(bounded, 4 * e * (e + 1) * inverse * inverse);
}

constexpr Elementwise kHardtanh =
    unlisted("hardtanh", [](Value x, Value low, Value high) { return clamped(x, low, high); });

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

NUMWEFT_DEFINE_UNARY(hardsigmoid,
    .area = "nn",
    .doc = "x / 6 + 1 / 2, clipped to the range from 0 to 1.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return hard_gate(x); });

NUMWEFT_DEFINE_UNARY(hardswish,
    .area = "nn",
    .doc = "x times hardsigmoid(x).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return formulas::gated(x, hard_gate(x)); },
    .derivative = [](Value x) { return ir::select(x <= -3, 0, ir::select(x >= 3, 1, x / 3 + 0.5)); });

NUMWEFT_DEFINE_UNARY(mish,
    .area = "nn",
    .doc = "x times tanh(softplus(x)).",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) { return formulas::gated(x, mish_gate(x)); },
    .derivative = [](Value x) { return mish_slope(x); });

NUMWEFT_DEFINE_UNARY(selu,
    .area = "nn",
    .doc = "1.0507 * elu(x, 1.6733), which keeps a mean of 0 and a variance of 1.",
    .dtypes = Dtypes::kRealFloating,
    .value = [](Value x) {
      return 1.0507009873554805 *
             ir::select(x > 0, x, 1.6732632423543772 * ir::expm1(ir::select(x > 0, 0, x)));
    });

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

Tensor hardtanh(const Tensor& x, double min_val, double max_val) {
  if (!(min_val <= max_val))
    fail<ValueError>("hardtanh: min_val is {}, but must be at most max_val, which is {}", min_val,
                     max_val);
  return apply_elementwise(kHardtanh, {{x, min_val, max_val}});
}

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
