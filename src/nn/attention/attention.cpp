#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "nn/attention/attention_operation.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/index/index_operation.h"
#include "ops/matmul/matmul_names.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

constexpr std::string_view kName = "attention";
constexpr int kRank = 4;

Dims with_full_rank(Dims shape) {
  while (shape.size() < kRank) shape.insert(0, 1);
  return shape;
}

/// Whether keys and values are a narrower cache, which kernels convert as they read it.
bool is_narrow_cache(DType q, DType k, DType v) {
  return k == v && is_real_float(q) && (is_real_float(k) || k == int8) && itemsize(k) < itemsize(q);
}

/// `range` is the literal that names the argument if a length is out of range.
std::optional<Tensor> checked_lengths(std::string_view name, std::string_view range,
                                      const std::optional<Tensor>& lengths, const Dims& batch,
                                      int64_t most) {
  if (!lengths) return {};
  if (!is_integer(lengths->dtype()))
    fail<TypeError>("attention: {} must be integers, not {}", name, lengths->dtype());
  if (!broadcasts_to(lengths->shape(), batch))
    fail<ValueError>("attention: {} of shape {} does not fit a batch of {}", name, lengths->shape(),
                     batch[0]);
  return checked_below(range, *lengths, most + 1).reshape({lengths->size(), 1, 1, 1});
}

AttentionRules checked_rules(const AttentionOptions& options, int64_t keys, int64_t width) {
  if (options.window && *options.window < 1)
    fail<ValueError>("attention: window is {}, but must be at least 1", *options.window);
  if (options.softcap && !(*options.softcap >= 1e-30 && *options.softcap <= 1e30))
    fail<ValueError>("attention: softcap is {}, but must be positive, from 1e-30 to 1e30",
                     *options.softcap);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail<ValueError>("attention: dropout is {}, but must be from 0 to 1", options.dropout);
  return {.scale = options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(width), 1.0))),
          .causal = options.causal || options.window.has_value(),
          .window = options.window.value_or(keys) < keys ? *options.window : 0,
          .softcap = options.softcap.value_or(0),
          .dropout = options.dropout,
          .precision = parse_precision(kName, options.precision)};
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

  const bool has_cache = is_narrow_cache(q.dtype(), k.dtype(), v.dtype());
  const DType dtype =
      has_cache
          ? q.dtype()
          : real_float_for(kName, promote(kName, promote(kName, q.dtype(), k.dtype()), v.dtype()));
  const auto prepared = [&](const Tensor& x) {
    return broadcast_to(has_cache ? x : converted(x, dtype),
                        with_batch(batch[0], with_full_rank(x.shape()).slice(1, kRank)));
  };
  AttentionTask task{checked_rules(options, of_k[2], of_q[3]), prepared(q), prepared(k),
                     prepared(v)};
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
    task.mask = mask->reshape(with_full_rank(mask->shape()));
  }
  task.key_lengths = checked_lengths(
      "key_lengths", "attention: key_lengths, which runs from 0 to the number of keys",
      options.key_lengths, batch, of_k[2]);
  task.query_lengths = checked_lengths(
      "query_lengths", "attention: query_lengths, which runs from 0 to the number of queries",
      options.query_lengths, batch, of_q[2]);
  if (options.generator && options.generator->device() != q.device())
    fail<ValueError>("attention: the generator is on {}, but q is on {}",
                     options.generator->device(), q.device());
  if (task.dropout > 0) {
    random::Generator generator =
        options.generator ? *options.generator : random::default_rng({}, q.device());
    task.seeds = generator.integers(0, UINT32_MAX, Dims{batch[0], of_q[1], 1, 1}, {uint32, true});
  }
  const Tensor result = apply_attention(task);
  return result.reshape(result.shape().slice(kRank - q.ndim(), kRank));
}

}  // namespace numweft::nn
