#pragma once

#include <optional>
#include <string>

#include "numweft/elementwise.h"
#include "numweft/tensor.h"

namespace numweft::nn {

struct LinearOptions {
  /// "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh". Empty is none.
  std::string activation{};
  /// Added after the activation.
  std::optional<Tensor> residual{};
};

/// `activation(x @ weight.T + bias) + residual`, for a weight of shape [out, in]. All of it runs
/// in the product's kernel, and is rounded once.
NUMWEFT_API Tensor linear(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const LinearOptions& options = {});

NUMWEFT_UNARY(relu);
NUMWEFT_UNARY(sigmoid);
NUMWEFT_UNARY(silu);

/// `x` where it is positive, and `x * weight` elsewhere. The weight broadcasts as any operand does,
/// except that a vector runs along axis 1, as in PyTorch.
NUMWEFT_API Tensor prelu(const Tensor& x, const Tensor& weight);
NUMWEFT_API Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
NUMWEFT_API Tensor elu(const Tensor& x, double alpha = 1);
/// log(1 + exp(beta * x)) / beta.
NUMWEFT_API Tensor softplus(const Tensor& x, double beta = 1);
/// `approximate` is "none" or "tanh".
NUMWEFT_API Tensor gelu(const Tensor& x, const std::string& approximate = "none");

// The activation of x1, times x2.
NUMWEFT_BINARY(relu_mul);
NUMWEFT_BINARY(sigmoid_mul);
NUMWEFT_BINARY(silu_mul);
NUMWEFT_API Tensor gelu_mul(const Operand& x1, const Operand& x2,
                            const std::string& approximate = "none");

// Each of the functions below is one kernel for rows of up to 8192 elements.

/// `bias` is added first. A row of nothing but -infinity gives NaN.
NUMWEFT_API Tensor softmax(const Tensor& x, int64_t axis = -1,
                           const std::optional<Tensor>& bias = {});
NUMWEFT_API Tensor log_softmax(const Tensor& x, int64_t axis = -1,
                               const std::optional<Tensor>& bias = {});

// These normalise over the last axis, or over as many as the weight or the bias has. The result has
// the dtype of `x`.
NUMWEFT_API Tensor layer_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}, double eps = 1e-5);
NUMWEFT_API Tensor rms_norm(const Tensor& x, const std::optional<Tensor>& weight = {},
                            double eps = 1e-6);

struct AddNormResult {
  Tensor normalized;
  Tensor sum;
};

// The same, of `x + residual`.
NUMWEFT_API AddNormResult add_layer_norm(const Tensor& x, const Tensor& residual,
                                         const std::optional<Tensor>& weight = {},
                                         const std::optional<Tensor>& bias = {}, double eps = 1e-5);
NUMWEFT_API AddNormResult add_rms_norm(const Tensor& x, const Tensor& residual,
                                       const std::optional<Tensor>& weight = {}, double eps = 1e-6);

/// For `x` of shape [batch, channels, ...], with a weight and a bias for each channel.
NUMWEFT_API Tensor group_norm(const Tensor& x, int64_t groups,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}, double eps = 1e-5);

// A negative index is out of range for these two.
NUMWEFT_API Tensor embedding(const Tensor& indices, const Tensor& weight);
/// Without `num_classes`, it is one more than the largest index.
NUMWEFT_API Tensor one_hot(const Tensor& indices, std::optional<int64_t> num_classes = {},
                           DType dtype = int64);

}  // namespace numweft::nn
