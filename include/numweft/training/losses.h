#pragma once

// Losses that compare each element with its target, as PyTorch's do. The target broadcasts to the
// input's shape, but not the other way round. `cross_entropy` is in nn.h.

#include <optional>
#include <string>

#include "numweft/tensor.h"

namespace numweft::nn {

struct LossOptions {
  /// "mean", "sum" or "none".
  std::string reduction = "mean";
};

/// The squared error.
NUMWEFT_API Tensor mse_loss(const Tensor& input, const Tensor& target,
                            const LossOptions& options = {});
/// The absolute error.
NUMWEFT_API Tensor l1_loss(const Tensor& input, const Tensor& target,
                           const LossOptions& options = {});

struct HuberLossOptions {
  std::string reduction = "mean";
  double delta = 1;
};

/// Half the squared error up to an error of `delta`, and a straight line from there on.
NUMWEFT_API Tensor huber_loss(const Tensor& input, const Tensor& target,
                              const HuberLossOptions& options = {});

struct KlDivOptions {
  /// It may also be "batchmean", which divides the sum by the length of the first axis.
  std::string reduction = "mean";
  /// Whether the target holds logarithms too.
  bool log_target = false;
};

/// `target * (log(target) - input)`, for an input of log-probabilities.
NUMWEFT_API Tensor kl_div(const Tensor& input, const Tensor& target,
                          const KlDivOptions& options = {});

struct BinaryCrossEntropyOptions {
  /// Multiplies each element's loss.
  std::optional<Tensor> weight{};
  std::string reduction = "mean";
  /// Multiplies the part of the loss that comes from positive targets.
  std::optional<Tensor> pos_weight{};
};

/// The cross entropy between `sigmoid(input)` and a target from 0 to 1.
NUMWEFT_API Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                                    const BinaryCrossEntropyOptions& options = {});

}  // namespace numweft::nn
