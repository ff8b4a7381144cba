#include "quantized.h"

namespace numweft::python {

void bind_nn(nb::module_& module) {
  nb::module_ scope = area(module, "nn");
  define(
      scope, "linear",
      [](const Tensor& x, const Weights& weight, const MaybeTensor& bias,
         const std::optional<std::string>& activation, const MaybeTensor& residual,
         const std::string& precision) {
        const nn::LinearOptions options{activation.value_or(""), residual, precision};
        return std::visit([&](const auto& w) { return nn::linear(x, w, bias, options); }, weight);
      },
      "x"_a, "weight"_a, optional("bias"), nb::kw_only(), optional("activation"),
      optional("residual"), "precision"_a = "full",
      "activation(x @ weight.T + bias) + residual, in the product's own kernel.");

  define(scope, "leaky_relu", nn::leaky_relu, "x"_a, "negative_slope"_a = 0.01,
         "x, or x * negative_slope below zero.");
  define(scope, "prelu", nn::prelu, "x"_a, "weight"_a,
         "x, or x * weight below zero. A vector runs along axis 1.");
  define(scope, "elu", nn::elu, "x"_a, "alpha"_a = 1.0, "x, or alpha * expm1(x) below zero.");
  define(scope, "softplus", nn::softplus, "x"_a, "beta"_a = 1.0, "log(1 + exp(beta * x)) / beta.");
  define(scope, "gelu", nn::gelu, "x"_a, "approximate"_a = "none",
         "x times the normal distribution function, or its tanh fit.");
  define(scope, "gelu_mul", nn::gelu_mul, "x1"_a, "x2"_a, "approximate"_a = "none",
         "gelu(x1) * x2, in one pass.");

  define(scope, "softmax", nn::softmax, "x"_a, "axis"_a = -1, optional("bias"),
         "exp(x + bias), scaled to sum to 1 along an axis.");
  define(scope, "log_softmax", nn::log_softmax, "x"_a, "axis"_a = -1, optional("bias"),
         "The logarithm of softmax, without underflow.");
  define(scope, "layer_norm", nn::layer_norm, "x"_a, optional("weight"), optional("bias"),
         "eps"_a = 1e-5,
         "Mean 0 and variance 1 over the last axis, or over the axes of the weight.");
  define(scope, "rms_norm", nn::rms_norm, "x"_a, optional("weight"), "eps"_a = 1e-6,
         "A mean square of 1 over the last axis, or over the axes of the weight.");
  define(scope, "group_norm", nn::group_norm, "x"_a, "groups"_a, optional("weight"),
         optional("bias"), "eps"_a = 1e-5,
         "Mean 0 and variance 1 in each group of channels of [batch, channels, ...].");
  define(
      scope, "add_layer_norm",
      [](const Tensor& x, const Tensor& residual, const MaybeTensor& weight,
         const MaybeTensor& bias, double eps) {
        const auto [normalized, sum] = nn::add_layer_norm(x, residual, weight, bias, eps);
        return std::pair(normalized, sum);
      },
      "x"_a, "residual"_a, optional("weight"), optional("bias"), "eps"_a = 1e-5,
      "layer_norm(x + residual), and that sum.");
  define(
      scope, "add_rms_norm",
      [](const Tensor& x, const Tensor& residual, const MaybeTensor& weight, double eps) {
        const auto [normalized, sum] = nn::add_rms_norm(x, residual, weight, eps);
        return std::pair(normalized, sum);
      },
      "x"_a, "residual"_a, optional("weight"), "eps"_a = 1e-6,
      "rms_norm(x + residual), and that sum.");

  define(
      scope, "batch_norm",
      [](const Tensor& x, const MaybeDestination& mean, const MaybeDestination& var,
         const MaybeTensor& weight, const MaybeTensor& bias, bool training, double momentum,
         double eps) {
        return nn::batch_norm(x, mean, var, weight, bias, {training, momentum, eps});
      },
      "x"_a, optional("running_mean"), optional("running_var"), optional("weight"),
      optional("bias"), "training"_a = false, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Normalises each channel by the running statistics, or in training by its own, which then "
      "update those in place.");
  define(
      scope, "instance_norm",
      [](const Tensor& x, const MaybeDestination& mean, const MaybeDestination& var,
         const MaybeTensor& weight, const MaybeTensor& bias, bool use_input_stats, double momentum,
         double eps) {
        return nn::instance_norm(x, mean, var, weight, bias, {use_input_stats, momentum, eps});
      },
      "x"_a, optional("running_mean"), optional("running_var"), optional("weight"),
      optional("bias"), "use_input_stats"_a = true, "momentum"_a = 0.1, "eps"_a = 1e-5,
      "Mean 0 and variance 1 in each channel of each item of [batch, channels, ...].");

  define(
      scope, "dropout",
      [](const Tensor& x, double p, const std::optional<random::Generator>& generator,
         bool training) { return nn::dropout(x, p, generator, {training}); },
      "x"_a, "p"_a = 0.5, optional("generator"), nb::kw_only(), "training"_a = true,
      "Zeros each element with probability p, and divides the rest by 1 - p.");
  define(
      scope, "cross_entropy",
      [](const Tensor& logits, const Tensor& target, const MaybeTensor& weight,
         int64_t ignore_index, const std::string& reduction, double label_smoothing,
         MaybeInteger axis) {
        return nn::cross_entropy(logits, target,
                                 {weight, ignore_index, reduction, label_smoothing, axis});
      },
      "logits"_a, "target"_a, optional("weight"), nb::kw_only(), "ignore_index"_a = -100,
      "reduction"_a = "mean", "label_smoothing"_a = 0.0, optional("axis"),
      "The loss for integer labels or for probabilities. The classes are on axis 1, unless `axis` "
      "says otherwise.");

  define(
      scope, "embedding",
      [](const Tensor& indices, const Weights& weight) {
        return std::visit([&](const auto& w) { return nn::embedding(indices, w); }, weight);
      },
      "indices"_a, "weight"_a, "The rows of weight at the indices.");
  define(
      scope, "one_hot",
      [](const Tensor& indices, MaybeInteger classes, MaybeDType dtype) {
        return nn::one_hot(indices, classes, dtype.value_or(int64));
      },
      "indices"_a, optional("num_classes"), nb::kw_only(), optional("dtype"),
      "A new last axis, with a 1 at each index.");
}

}  // namespace numweft::python
