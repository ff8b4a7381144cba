#pragma once

#include <optional>
#include <string>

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

}  // namespace numweft::nn
