#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "nn/attention_operation.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/index/index_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

constexpr std::string_view kName = "attention";
constexpr int kRank = 4;

Dims with_full_rank(Dims shape) {
  while (shape.size() < kRank) shape.insert(0, 1);
  return shape;
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  const auto refuse = [&](std::string_view rule) {
    fail<ValueError>("attention: {}, but q is {}, k is {} and v is {}", rule, q.shape(), k.shape(),
                     v.shape());
  };
  if (q.ndim() < 2 || q.ndim() > kRank || k.ndim() != q.ndim() || v.ndim() != q.ndim())
    refuse("each array is [batch, heads, length, width], or all leave out the first one or two");
  const Dims of_q = with_full_rank(q.shape());
  const Dims of_k = with_full_rank(k.shape());
  const Dims of_v = with_full_rank(v.shape());
  Dims batch{of_q[0]};
  if (!broadcast_into(batch, {of_k[0]}) || !broadcast_into(batch, {of_v[0]}))
    refuse("the batches must broadcast");
  if (of_q[3] != of_k[3]) refuse("queries and keys need one width");
  if (of_k.slice(1, 3) != of_v.slice(1, 3))
    refuse("keys and values need the same heads and length");
  if (of_k[1] == 0 ? of_q[1] != 0 : of_q[1] % of_k[1] != 0)
    refuse("the heads of k must divide those of q");

  const DType dtype =
      real_float_for(kName, promote(kName, promote(kName, q.dtype(), k.dtype()), v.dtype()));
  Tensors inputs;
  for (const Tensor& x : {q, k, v})
    inputs.push_back(broadcast_to(converted(x, dtype),
                                  with_batch(batch[0], with_full_rank(x.shape()).slice(1, kRank))));
  if (const std::optional<Tensor>& mask = options.mask) {
    const Dims scores{batch[0], of_q[1], of_q[2], of_k[2]};
    if (mask->dtype() != bool_ && !is_real_float(mask->dtype()))
      fail<TypeError>(
          "attention: the mask is {}, but must be bools that are true where a key is seen, or "
          "floats to add",
          mask->dtype());
    if (!broadcasts_to(mask->shape(), scores))
      fail<ValueError>("attention: a mask of shape {} does not fit scores of shape {}",
                       mask->shape(), scores);
    inputs.push_back(mask->reshape(with_full_rank(mask->shape())));
  }
  if (const std::optional<Tensor>& lengths = options.key_lengths) {
    if (!is_integer(lengths->dtype()))
      fail<TypeError>("attention: key_lengths must be integers, not {}", lengths->dtype());
    if (!broadcasts_to(lengths->shape(), batch))
      fail<ValueError>("attention: key_lengths of shape {} does not fit a batch of {}",
                       lengths->shape(), batch[0]);
    inputs.push_back(
        checked_below("attention: key_lengths, which runs from 0 to the number of keys", *lengths,
                      of_k[2] + 1)
            .reshape({lengths->size(), 1, 1, 1}));
  }
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(of_q[3]), 1.0)));
  const Tensor result = apply_attention(
      inputs, {scale, options.causal, options.mask.has_value(), options.key_lengths.has_value()});
  return result.reshape(result.shape().slice(kRank - q.ndim(), kRank));
}

}  // namespace numweft::nn
