// Arithmetic, comparisons, activations and casts.

#include "numweft/numpy/elementwise.h"
#include "numweft/core/bindings.h"
#include "numweft/special.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

using Unary = Tensor (*)(const Tensor&, const OutOptions&);
using Binary = Tensor (*)(const Operand&, const Operand&, const OutOptions&);

template <Unary kFunction>
Results unary(const Context& c) {
  return kFunction(c[0], {});
}

/// A known number becomes an argument of the kernel, and is not loaded from memory.
Results apply_binary(const Context& c, Binary function) {
  if (const std::optional<double> number = c.constant(1, c.outline(0).ndim()))
    return function(c[0], *number, {});
  if (const std::optional<double> number = c.constant(0, c.outline(1).ndim()))
    return function(*number, c[1], {});
  return function(c[0], c[1], {});
}

template <Binary kFunction>
Results binary(const Context& c) {
  return apply_binary(c, kFunction);
}

Tensor folded(const Context& c, Binary function) {
  Tensor result = c[0];
  for (const Tensor& x : c.arrays(1)) result = function(result, x, {});
  return result;
}

template <Binary kFunction>
Results variadic(const Context& c) {
  return c.size() == 2 ? apply_binary(c, kFunction) : folded(c, kFunction);
}

/// Computes in float32 or wider, and rounds once.
template <Tensor (*kFunction)(const Context&, const Tensor&)>
Results activation(const Context& c) {
  return converted(kFunction(c, widened(c[0])), c[0].dtype());
}

Results div(const Context& c) {
  if (is_floating(c.outline(0).dtype())) return apply_binary(c, divide);
  // The quotient of integers is rounded toward zero.
  return floor_divide(c[0] - fmod(c[0], c[1]), c[1]);
}

Results power(const Context& c) {
  const Tensor x = c[0];
  if (!is_floating(x.dtype())) return converted(pow(x, c[1]), x.dtype());
  const std::optional<double> exponent = c.constant(1, x.ndim());
  if (exponent == 2) return square(x);
  if (exponent == 3) return converted(square(widened(x)) * x, x.dtype());
  if (exponent) return pow(x, *exponent);
  return converted(pow(widened(x), converted(c[1], compute_dtype(x.dtype()))), x.dtype());
}

Results clipped(const Context& c) {
  Tensor x = c[0];
  for (const auto& [i, limit] : {std::pair<size_t, Binary>{1, maximum}, {2, minimum}}) {
    if (!c.has(i)) continue;
    const std::optional<double> number = c.constant(i, 1);
    x = number ? limit(x, *number, {}) : limit(x, c[i].reshape({}), {});
  }
  return x;
}

Results select(const Context& c) {
  const int rank = c.outline(0).ndim();
  if (const std::optional<double> number = c.constant(1, rank)) return where(c[0], *number, c[2]);
  if (const std::optional<double> number = c.constant(2, rank)) return where(c[0], c[1], *number);
  return where(c[0], c[1], c[2]);
}

Tensor cast(const Context& c, DType dtype) {
  const Tensor x = c[0];
  if (!is_float8(dtype) || x.dtype() == dtype || !c.flag("saturate", true))
    return converted(x, dtype);
  const double largest = finfo(dtype).max;
  return converted(clip(as_floats(x), -largest, largest), dtype);
}

Results is_infinite(const Context& c) {
  const Tensor x = widened(c[0]);
  const bool above = c.flag("detect_positive", true);
  const bool below = c.flag("detect_negative", true);
  if (above != below) return above ? isposinf(x) : isneginf(x);
  return above ? isinf(x) : zeros(x.shape(), c.of(bool_));
}

Results bit_shift(const Context& c) {
  return c.choice("direction", {"LEFT", "RIGHT"}) == 0 ? c[0] << c[1] : c[0] >> c[1];
}

Tensor celu(const Context& c, const Tensor& x) {
  const double alpha = c.real("alpha", 1);
  return where(x > 0, x, alpha * expm1(x / alpha));
}
Tensor selu(const Context& c, const Tensor& x) {
  return c.real("gamma", 1.0507009873554805) * nn::elu(x, c.real("alpha", 1.6732632423543772));
}
Tensor hard_sigmoid(const Context& c, const Tensor& x) {
  return clip(x * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1);
}
Tensor shrink(const Context& c, const Tensor& x) {
  const double edge = c.real("lambd", 0.5);
  const double bias = c.real("bias", 0);
  return where(x < -edge, x + bias, where(x > edge, x - bias, 0));
}
Tensor softsign(const Context& /*c*/, const Tensor& x) { return x / (abs(x) + 1); }
Tensor swish(const Context& c, const Tensor& x) {
  const double alpha = c.real("alpha", 1);
  return alpha == 1 ? nn::silu(x) : x * nn::sigmoid(x * alpha);
}
Tensor swiglu(const Context& c, const Tensor& x) { return swish(c, x) * c[1]; }

using C = const Context&;
constexpr Operator kRows[] = {
    {"Abs", unary<abs>},
    {"Acos", unary<acos>},
    {"Acosh", unary<acosh>},
    {"Add", binary<add>},
    {"And", binary<logical_and>},
    {"Asin", unary<asin>},
    {"Asinh", unary<asinh>},
    {"Atan", unary<atan>},
    {"Atanh", unary<atanh>},
    {"BitCast",
     [](C c) -> Results { return detail::view_as(c[0], dtype_from_code(c.integer("to"))).copy(); }},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary<bitwise_and>},
    {"BitwiseNot", unary<bitwise_invert>},
    {"BitwiseOr", binary<bitwise_or>},
    {"BitwiseXor", binary<bitwise_xor>},
    {"Cast", [](C c) -> Results { return cast(c, c.dtype("to")); }},
    {"CastLike", [](C c) -> Results { return cast(c, c.narrowed(c.outline(1).dtype())); }, 1},
    {"Ceil", unary<ceil>},
    {"Celu", activation<celu>},
    {"Clip", clipped},
    {"Cos", unary<cos>},
    {"Cosh", unary<cosh>},
    {"Div", div},
    {"Elu", [](C c) -> Results { return nn::elu(c[0], c.real("alpha", 1)); }},
    {"Equal", binary<equal>},
    {"Erf", unary<special::erf>},
    {"Exp", unary<exp>},
    {"Expm1", unary<expm1>},
    {"Floor", unary<floor>},
    {"GeGLU",
     [](C c) -> Results { return nn::gelu_mul(c[0], c[1], c.text("approximate", "none")); }},
    {"Gelu", [](C c) -> Results { return nn::gelu(c[0], c.text("approximate", "none")); }},
    {"Greater", binary<greater>},
    {"GreaterOrEqual", binary<greater_equal>},
    {"HardSigmoid", activation<hard_sigmoid>},
    {"HardSwish", unary<nn::hardswish>},
    {"IsInf", is_infinite},
    {"IsNaN", unary<isnan>},
    {"LeakyRelu", [](C c) -> Results { return nn::leaky_relu(c[0], c.real("alpha", 0.01)); }},
    {"Less", binary<less>},
    {"LessOrEqual", binary<less_equal>},
    {"Log", unary<log>},
    {"Log1p", unary<log1p>},
    {"Max", variadic<maximum>},
    {"Mean", [](C c) -> Results { return folded(c, add) / c.size(); }},
    {"Min", variadic<minimum>},
    {"Mish", unary<nn::mish>},
    {"Mod", [](C c) { return apply_binary(c, c.flag("fmod") ? Binary(fmod) : Binary(remainder)); }},
    {"Mul", binary<multiply>},
    {"Neg", unary<negative>},
    {"Not", unary<logical_not>},
    {"Or", binary<logical_or>},
    {"Pow", power},
    {"PRelu", [](C c) -> Results { return where(c[0] < 0, c[0] * c[1], c[0]); }},
    {"Reciprocal", unary<reciprocal>},
    {"Relu", unary<nn::relu>},
    {"Round", unary<round>},
    {"Selu", activation<selu>},
    {"Shrink", activation<shrink>},
    {"Sigmoid", unary<nn::sigmoid>},
    {"Sign", unary<sign>},
    {"Sin", unary<sin>},
    {"Sinh", unary<sinh>},
    {"Softplus", [](C c) -> Results { return nn::softplus(c[0]); }},
    {"Softsign", activation<softsign>},
    {"Sqrt", unary<sqrt>},
    {"Sub", binary<subtract>},
    {"Sum", variadic<add>},
    {"SwiGLU", activation<swiglu>},
    {"Swish", activation<swish>},
    {"Tan", unary<tan>},
    {"Tanh", unary<tanh>},
    {"ThresholdedRelu", [](C c) -> Results { return where(c[0] > c.real("alpha", 1), c[0], 0); }},
    {"Where", select},
    {"Xor", binary<logical_xor>},
};

}  // namespace

Rows elementwise_operators() { return kRows; }

const Operator kFusedGelu{"Gelu", [](const Context& c) -> Results {
                            const Tensor& x = c.outline(0);
                            if (x.ndim() == 0 || !is_real_float(x.dtype())) return {};
                            return nn::gelu(c[0], c.part("Tanh") != nullptr ? "tanh" : "none");
                          }};

}  // namespace numweft::onnx
