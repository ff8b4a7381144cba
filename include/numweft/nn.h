#pragma once

#include <optional>
#include <string>

#include "numweft/elementwise.h"
#include "numweft/random.h"
#include "numweft/tensor.h"

namespace numweft::nn {

struct LinearOptions {
  /// "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh". Empty is none.
  std::string activation{};
  /// Added after the activation.
  std::optional<Tensor> residual{};
  /// As `matmul` takes it.
  std::string precision = "full";
};

/// `activation(x @ weight.T + bias) + residual`, for a weight of shape [out, in]. All of it runs
/// in the product's kernel, and is rounded once.
NUMWEFT_API Tensor linear(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {},
                          const LinearOptions& options = {});

NUMWEFT_UNARY(relu);
NUMWEFT_UNARY(sigmoid);
NUMWEFT_UNARY(silu);
NUMWEFT_UNARY(hardsigmoid);
NUMWEFT_UNARY(hardswish);
NUMWEFT_UNARY(mish);
NUMWEFT_UNARY(selu);

/// `x`, clipped to a range. The gradient is 0 at its ends.
NUMWEFT_API Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);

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

// Like `layer_norm` and `rms_norm`, but of `x + residual`. They return that sum too.
NUMWEFT_API AddNormResult add_layer_norm(const Tensor& x, const Tensor& residual,
                                         const std::optional<Tensor>& weight = {},
                                         const std::optional<Tensor>& bias = {}, double eps = 1e-5);
NUMWEFT_API AddNormResult add_rms_norm(const Tensor& x, const Tensor& residual,
                                       const std::optional<Tensor>& weight = {}, double eps = 1e-6);

/// For `x` of shape [batch, channels, ...], with a weight and a bias for each channel.
NUMWEFT_API Tensor group_norm(const Tensor& x, int64_t groups,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {}, double eps = 1e-5);

struct BatchNormOptions {
  /// Whether to normalise by the statistics of `x`, and move the running ones toward them in place.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// For `x` of shape [batch, channels, ...]. The others have an element for each channel.
NUMWEFT_API Tensor batch_norm(const Tensor& x, const std::optional<Tensor>& running_mean,
                              const std::optional<Tensor>& running_var,
                              const std::optional<Tensor>& weight = {},
                              const std::optional<Tensor>& bias = {},
                              const BatchNormOptions& options = {});

struct InstanceNormOptions {
  /// If not, the running statistics are used.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Like `batch_norm`, but each item of the batch is normalised by its own statistics.
NUMWEFT_API Tensor instance_norm(const Tensor& x, const std::optional<Tensor>& running_mean = {},
                                 const std::optional<Tensor>& running_var = {},
                                 const std::optional<Tensor>& weight = {},
                                 const std::optional<Tensor>& bias = {},
                                 const InstanceNormOptions& options = {});

struct AttentionOptions {
  /// Bools, which are true where a query may see a key, or floats that are added to the scores. It
  /// broadcasts to [batch, heads, queries, keys].
  std::optional<Tensor> mask{};
  /// A causal mask, aligned at the end: the last query sees every key, and each query before it
  /// sees one fewer.
  bool causal = false;
  /// Unset, it is 1 / sqrt(width).
  std::optional<double> scale{};
  /// How many keys each item of the batch has. The rest may hold anything.
  std::optional<Tensor> key_lengths{};
  /// How many queries each item has. The rest give zeros, and `causal` lines the last real query up
  /// with the last real key.
  std::optional<Tensor> query_lengths{};
  /// A sliding window: a query sees this many keys, which end at its own. It implies `causal`.
  std::optional<int64_t> window{};
  /// A scaled score x becomes softcap * tanh(x / softcap), before the mask.
  std::optional<double> softcap{};
  /// The probability that a weight is dropped. Without a generator, the operating system seeds one.
  double dropout = 0;
  std::optional<random::Generator> generator{};
  /// As `matmul` takes it.
  std::string precision = "full";
};

/// Flash attention: softmax(q @ k.mT * scale) @ v for arrays of [batch, heads, length, width],
/// without the scores in memory. Consecutive query heads may share a head of keys and values (GQA).
/// A query that sees no key gives zeros. k and v may be a cache of 8-bit floats or of int8.
NUMWEFT_API Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                             const AttentionOptions& options = {});

struct RopeOptions {
  double base = 10000;
  /// Whether a pair is two neighbours. If not, element i goes with element i + width / 2.
  bool interleaved = false;
};

/// Rotary position embedding: turns pair i of each row by position * base^(-2i / width). For x of
/// [batch, heads, length, width], `positions` is [length] or [batch, length]. Otherwise it
/// broadcasts to all the axes of x but the last.
NUMWEFT_API Tensor rope(const Tensor& x, const Tensor& positions, const RopeOptions& options = {});

struct DropoutOptions {
  /// If not, `x` is returned.
  bool training = true;
};

/// Zeros each element with probability `p`, and divides the rest by 1 - p. Without a generator, the
/// operating system seeds one.
NUMWEFT_API Tensor dropout(const Tensor& x, double p = 0.5,
                           std::optional<random::Generator> generator = {},
                           const DropoutOptions& options = {});

struct CrossEntropyOptions {
  /// A weight for each class.
  std::optional<Tensor> weight{};
  /// A label that counts for nothing.
  int64_t ignore_index = -100;
  /// "mean", "sum" or "none".
  std::string reduction = "mean";
  double label_smoothing = 0;
  /// The axis of the classes. Unset, it is 1, or 0 for a vector.
  std::optional<int64_t> axis{};
};

/// `target` is integer labels, without the axis of the classes, or probabilities, with it.
NUMWEFT_API Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                                 const CrossEntropyOptions& options = {});

// A negative index is out of range for these two.
NUMWEFT_API Tensor embedding(const Tensor& indices, const Tensor& weight);
/// Without `num_classes`, it is one more than the largest index.
NUMWEFT_API Tensor one_hot(const Tensor& indices, std::optional<int64_t> num_classes = {},
                           DType dtype = int64);

}  // namespace numweft::nn
