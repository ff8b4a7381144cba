// Attention and its backward pass are basic operations. Any other derivative is taken of the plain
// composition, which holds the scores.

#include "nn/attention_operation.h"

#include "core/backend.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/products.h"
#include "numweft/reductions.h"
#include "ops/rule_helpers.h"
#include "primitives/attention.h"

namespace numweft::nn {
namespace {

using numweft::attention::kHidden;

constexpr size_t kMask = 3;
/// What the backward pass takes after the forward one's inputs: the cotangent, the deltas, the row
/// maxima and the inverse sums.
constexpr size_t kBackwardInputs = 4;

AttentionTask task_of(const Call& call, const Tensor& row_maxima, const Tensor& inverse_sums) {
  const auto& attributes = call.attributes.as<AttentionAttributes>();
  AttentionTask task{call.inputs[0],   call.inputs[1],    call.inputs[2], {},          {},
                     attributes.scale, attributes.causal, row_maxima,     inverse_sums};
  if (attributes.has_mask) task.mask = call.inputs[kMask];
  if (attributes.has_lengths) task.key_lengths = call.inputs[kMask + (attributes.has_mask ? 1 : 0)];
  return task;
}

Tensor composed(std::span<const Tensor> inputs, const AttentionAttributes& attributes) {
  const Tensor q = widened(inputs[0]);
  const int64_t queries = q.shape()[2];
  const int64_t keys = inputs[1].shape()[2];
  const CreationOptions positions{int64, q.device()};
  const Tensor key = arange(keys, positions);
  const Tensor length =
      attributes.has_lengths ? inputs.back() : full({1, 1, 1, 1}, keys, positions);
  const Tensor exists = key < length;
  const auto for_each_query_head = [&](const Tensor& x) {
    return repeat(where(exists.mT(), widened(x), 0),
                  q.shape()[1] / std::max<int64_t>(x.shape()[1], 1), 1);
  };
  Tensor scores = matmul(q, for_each_query_head(inputs[1]).mT()) * attributes.scale;
  if (attributes.has_mask) {
    const Tensor& mask = inputs[kMask];
    scores =
        mask.dtype() == bool_ ? where(mask, scores, kHidden) : scores + converted(mask, q.dtype());
  }
  scores =
      where(attributes.causal ? key <= expand_dims(arange(-queries, 0, 1, positions), 1) + length
                              : exists,
            scores, kHidden);
  if (keys > 0) {
    const Tensor row_maxima = stop_gradient(scores).max(-1, true);
    const Tensor exponentials = exp(scores - where(row_maxima == kHidden, 0, row_maxima));
    const Tensor totals = exponentials.sum(-1, true);
    scores = exponentials / where(totals == 0, 1, totals);
  }
  return converted(matmul(scores, for_each_query_head(inputs[2])), inputs[0].dtype());
}

/// The composition, as a function of the inputs that have derivatives.
struct Differentiable {
  Differentiable(std::span<const Tensor> inputs, const AttentionAttributes& attributes) {
    const bool adds = attributes.has_mask && inputs[kMask].dtype() != bool_;
    primals.assign(inputs.begin(), inputs.begin() + kMask + (adds ? 1 : 0));
    function = [all = Tensors(inputs.begin(), inputs.end()), attributes](const Tensors& given) {
      Tensors changed = all;
      std::ranges::copy(given, changed.begin());
      return Tensors{composed(changed, attributes)};
    };
  }

  Tensors pull_back(const Tensor& cotangent) const {
    return vjp(function, primals).pullback({cotangent});
  }

  Tensors primals;
  ArrayFunction function;
};

/// The new batch joins the old one.
Tensors batch_attention(const Call& call, const Flags& batched, int64_t size) {
  const int64_t items = call.inputs[0].shape()[batched[0] ? 1 : 0];
  Tensors inputs;
  for (const Tensor& input : call.inputs) {
    const Tensor x = as_batch(input, batched[inputs.size()], size);
    Dims shape = x.shape();
    shape[1] = items;
    inputs.push_back(broadcast_to(x, shape).reshape(with_batch(size * items, shape.slice(2, 5))));
  }
  Tensors results = apply_many(call.with_inputs(inputs));
  for (Tensor& x : results)
    x = x.reshape(with_batch(size, with_batch(items, x.shape().slice(1, 4))));
  return results;
}

template <int kProducts>
void count_flops(const Call& call, std::span<const Tensor> /*results*/, Work& work) {
  const double share = call.attributes.as<AttentionAttributes>().causal ? 0.5 : 1;
  work.flops = 2.0 * kProducts * share * static_cast<double>(call.inputs[0].size()) *
               static_cast<double>(call.inputs[1].shape()[2]);
}

constexpr Derivatives kBackwardDerivatives{
    .composition = [](const Call& call) -> std::optional<Tensors> {
      const size_t count = call.inputs.size() - kBackwardInputs;
      Tensors gradients =
          Differentiable(call.inputs.first(count), call.attributes.as<AttentionAttributes>())
              .pull_back(call.inputs[count]);
      gradients.resize(kMask);
      return gradients;
    }};

constexpr Operation kBackward{
    .name = "attention_backward",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          for (const Tensor& x : call.inputs.first(kMask))
            results.push_back({x.shape(), x.dtype()});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          const std::span<const Tensor> rest = call.inputs.last(kBackwardInputs);
          backend_of(results[0])
              .attend_backward(task_of(call, rest[2], rest[3]),
                               {rest[0], rest[1], results[0], results[1], results[2]});
        },
    .derivatives = &kBackwardDerivatives,
    .batching_rule = batch_attention,
    .work = count_flops<5>};

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  const Differentiable plain(call.inputs, call.attributes.as<AttentionAttributes>());
  Tensors given;
  for (const Tensor& x : plain.primals)
    given.push_back(tangents[given.size()] ? *tangents[given.size()] : zeros_like(x));
  return {jvp(plain.function, plain.primals, given).tangents[0]};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  if (!cotangents[0]) return {};
  const Tensor& cotangent = *cotangents[0];
  const auto& attributes = call.attributes.as<AttentionAttributes>();
  Tensors found;
  if (attributes.has_mask && wanted[kMask]) {
    found = Differentiable(call.inputs, attributes).pull_back(cotangent);
  } else {
    Tensors inputs(call.inputs.begin(), call.inputs.end());
    const Tensor deltas =
        (widened(stop_gradient(cotangent)) * stop_gradient(results[0])).sum(-1, true);
    inputs.insert(inputs.end(),
                  {cotangent, deltas, stop_gradient(results[1]), stop_gradient(results[2])});
    found = apply_many({kBackward, inputs, call.attributes});
  }
  OptionalTensors kept(found.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (wanted[i]) kept[i] = found[i];
  }
  return kept;
}

constexpr Derivatives kDerivatives{
    .forward = forward, .reverse = reverse, .reads = [](const Call& call, const Flags& /*wanted*/) {
      return Flags(call.inputs.size() + 3, true);
    }};

constexpr Operation kAttention{
    .name = "attention",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const Tensor& q = call.inputs[0];
          Dims shape = q.shape();
          shape[3] = call.inputs[2].shape()[3];
          results.push_back({shape, q.dtype()});
          shape[3] = 1;
          for (int i = 0; i < 2; ++i) results.push_back({shape, compute_dtype(q.dtype())});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          backend_of(results[0]).attend(task_of(call, results[1], results[2]), results[0]);
        },
    .derivatives = &kDerivatives,
    .batching_rule = batch_attention,
    .work = count_flops<2>};

}  // namespace

Tensor apply_attention(const Tensors& inputs, const AttentionAttributes& attributes) {
  if (inputs[0].size() == 0 || inputs[2].size() == 0) return composed(inputs, attributes);
  return apply_many({kAttention, inputs, Attributes(attributes)})[0];
}

}  // namespace numweft::nn
