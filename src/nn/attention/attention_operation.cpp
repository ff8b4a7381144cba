// Attention and its backward pass are basic operations. Any other derivative is taken of the plain
// composition, which holds the scores.

#include "nn/attention/attention_operation.h"

#include <algorithm>
#include <array>

#include "base/memo_table.h"
#include "core/backend.h"
#include "numweft/autograd.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

/// The inputs that a task need not have, in the order in which they follow q, k and v.
constexpr std::array kOptionalInputs{&AttentionTask::mask, &AttentionTask::key_lengths,
                                     &AttentionTask::query_lengths, &AttentionTask::seeds};
/// What the backward pass takes after the forward one's inputs: the cotangent, the deltas, the row
/// maxima and the inverse sums.
constexpr size_t kBackwardInputs = 4;

struct AttentionAttributes {
  AttentionRules rules;
  std::array<bool, kOptionalInputs.size()> has{};
  /// If it is not 0, q, k and v are one input, in which this many heads of keys and then of values
  /// follow those of queries. The gradient is then one array too.
  int64_t packed_key_heads = 0;
  /// Whether the result, and each gradient, is stored as [batch, length, heads, width]. The
  /// operation gives such an array with its axes in that order.
  bool result_is_by_tokens = false;
  std::array<bool, 3> gradient_is_by_tokens{};

  size_t arrays() const { return packed_key_heads > 0 ? 1 : 3; }
  friend bool operator==(const AttentionAttributes&, const AttentionAttributes&) = default;
};

/// Whether the heads of a token lie together, as a projection leaves them.
bool is_by_tokens(const Tensor& x) {
  return x.shape()[1] > 1 && x.shape()[2] > 1 && x.strides()[1] > 0 &&
         x.strides()[1] < x.strides()[2];
}

Tensor swapped_if(bool swaps, const Tensor& x) { return swaps ? swapaxes(x, 1, 2) : x; }

Dims swapped_if(bool swaps, Dims shape) {
  if (swaps) std::swap(shape[1], shape[2]);
  return shape;
}

/// One view of q, k and v, if they are neighbouring heads of an array that is being differentiated.
/// Its gradient is then written in place, where three would each be copied into it.
std::optional<Tensor> packed(const AttentionTask& task) {
  if (root_of(task.q).tag == nullptr) return {};
  Layout all = task.q.internal().layout;
  for (const Tensor* x : {&task.k, &task.v}) {
    const Layout& next = x->internal().layout;
    if (&root_of(*x) != &root_of(task.q) || x->dtype() != task.q.dtype() ||
        next.strides != all.strides || next.shape.slice(2, 4) != all.shape.slice(2, 4) ||
        next.offset != all.offset + all.shape[1] * all.strides[1])
      return {};
    all.shape[1] += next.shape[1];
  }
  if (may_overlap_itself(all.shape, all.strides)) return {};
  return raw_view(task.q, all);
}

/// q, k and v, or their gradients.
std::array<Tensor, 3> unpacked(std::span<const Tensor> arrays,
                               const AttentionAttributes& attributes) {
  if (attributes.packed_key_heads == 0) return {arrays[0], arrays[1], arrays[2]};
  const int64_t end = arrays[0].shape()[1];
  const int64_t first_value = end - attributes.packed_key_heads;
  const int64_t first_key = first_value - attributes.packed_key_heads;
  const auto heads = [&](int64_t from, int64_t to) {
    return arrays[0][{Slice{}, Slice{from, to}}];
  };
  return {heads(0, first_key), heads(first_key, first_value), heads(first_value, end)};
}

AttentionTask task_of(std::span<const Tensor> inputs, const AttentionAttributes& attributes) {
  auto [q, k, v] = unpacked(inputs, attributes);
  AttentionTask task{attributes.rules, std::move(q), std::move(k), std::move(v)};
  size_t next = attributes.arrays();
  for (size_t i = 0; i < kOptionalInputs.size(); ++i) {
    if (attributes.has[i]) task.*kOptionalInputs[i] = inputs[next++];
  }
  return task;
}

AttentionTask task_of(const Call& call) {
  return task_of(call.inputs, call.attributes.as<AttentionAttributes>());
}

/// The composition, as a function of the inputs that have derivatives.
struct Differentiable {
  Differentiable(std::span<const Tensor> inputs, const AttentionAttributes& attributes)
      : count(inputs.size()) {
    for (size_t i = 0; i < count; ++i) {
      if (!is_floating(inputs[i].dtype())) continue;
      places.push_back(i);
      primals.push_back(inputs[i]);
    }
    function = [all = Tensors(inputs.begin(), inputs.end()), attributes,
                places = places](const Tensors& given) {
      Tensors changed = all;
      for (size_t i = 0; i < places.size(); ++i) changed[places[i]] = given[i];
      return Tensors{swapped_if(attributes.result_is_by_tokens,
                                composed_attention(task_of(changed, attributes)))};
    };
  }

  OptionalTensors pull_back(const Tensor& cotangent) const {
    const Tensors found = vjp(function, primals).pullback({cotangent});
    OptionalTensors gradients(count);
    for (size_t i = 0; i < places.size(); ++i) gradients[places[i]] = found[i];
    return gradients;
  }

  size_t count;
  std::vector<size_t> places;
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
  const AttentionTask task = task_of(call);
  auto seen = static_cast<double>(task.keys());
  if (task.causal) seen -= static_cast<double>(std::min(task.queries() - 1, task.keys())) / 2;
  if (task.window > 0) seen = std::min(seen, static_cast<double>(task.window));
  work.flops = 2.0 * kProducts * static_cast<double>(task.q.size()) * seen;
}

constexpr Derivatives kBackwardDerivatives{.composition =
                                               [](const Call& call) -> std::optional<Tensors> {
  const auto& attributes = call.attributes.as<AttentionAttributes>();
  const size_t count = call.inputs.size() - kBackwardInputs;
  Tensors inputs(call.inputs.begin(), call.inputs.end() - kBackwardInputs);
  for (size_t i = 1; i < attributes.arrays(); ++i)
    inputs[i] = converted(inputs[i], inputs[0].dtype());
  const OptionalTensors found = Differentiable(inputs, attributes).pull_back(call.inputs[count]);
  Tensors gradients;
  for (size_t i = 0; i < attributes.arrays(); ++i)
    gradients.push_back(swapped_if(attributes.gradient_is_by_tokens[i], *found[i]));
  return gradients;
}};

constexpr Operation kBackward{
    .name = "attention_backward",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const auto& attributes = call.attributes.as<AttentionAttributes>();
          for (size_t i = 0; i < attributes.arrays(); ++i) {
            results.push_back(
                {swapped_if(attributes.gradient_is_by_tokens[i], call.inputs[i].shape()),
                 call.inputs[0].dtype()});
          }
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          const auto& attributes = call.attributes.as<AttentionAttributes>();
          const std::span<const Tensor> rest = call.inputs.last(kBackwardInputs);
          AttentionTask task = task_of(call);
          task.row_maxima = rest[2];
          task.inverse_sums = rest[3];
          Tensors gradients;
          for (const Tensor& x : results)
            gradients.push_back(swapped_if(attributes.gradient_is_by_tokens[gradients.size()], x));
          const auto [q, k, v] = unpacked(gradients, attributes);
          backend_of(q).attend_backward(
              task, {swapped_if(attributes.result_is_by_tokens, rest[0]),
                     swapped_if(attributes.result_is_by_tokens, rest[1]), q, k, v});
        },
    .derivatives = &kBackwardDerivatives,
    .batching_rule = batch_attention,
    .work = count_flops<5>};

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  const Differentiable plain(call.inputs, call.attributes.as<AttentionAttributes>());
  Tensors given;
  for (const size_t i : plain.places)
    given.push_back(tangents[i] ? *tangents[i] : zeros_like(call.inputs[i]));
  return {jvp(plain.function, plain.primals, given).tangents[0]};
}

/// The dot product of each row of the result with its cotangent, in one pass.
Tensor deltas_of(const Tensor& result, const Tensor& cotangent) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = result.dtype();
  const ir::Formula& formula = formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula("attention_deltas", {dtype, dtype}, [&](const ir::Values& x) {
      const DType work = compute_dtype(dtype);
      return ir::Values{ir::row_sum(ir::cast(x[0], work) * ir::cast(x[1], work))};
    });
  });
  const MapArguments arguments{MapArgument::tensor(), MapArgument::tensor()};
  return apply_formula("attention_deltas",
                       {&formula, result.shape(), arguments, nullptr, 1U << 3, 1},
                       Tensors{stop_gradient(result), stop_gradient(cotangent)})[0];
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  if (!cotangents[0]) return {};
  const Tensor& cotangent = *cotangents[0];
  const auto& attributes = call.attributes.as<AttentionAttributes>();
  if (attributes.has[0] && wanted[attributes.arrays()]) {
    OptionalTensors found = Differentiable(call.inputs, attributes).pull_back(cotangent);
    for (size_t i = 0; i < found.size(); ++i) {
      if (!wanted[i]) found[i].reset();
    }
    return found;
  }
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  inputs.insert(inputs.end(), {cotangent, deltas_of(results[0], cotangent),
                               stop_gradient(results[1]), stop_gradient(results[2])});
  const Tensors found = apply_many({kBackward, inputs, call.attributes});
  OptionalTensors kept(found.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (!wanted[i]) continue;
    kept[i] = converted(swapped_if(attributes.gradient_is_by_tokens[i], found[i]),
                        call.inputs[i].dtype());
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
          const auto& attributes = call.attributes.as<AttentionAttributes>();
          const DType dtype = call.inputs[0].dtype();
          Dims shape = call.inputs[0].shape();
          shape[1] -= 2 * attributes.packed_key_heads;
          shape[3] = call.inputs[attributes.arrays() - 1].shape()[3];
          results.push_back({swapped_if(attributes.result_is_by_tokens, shape), dtype});
          shape[3] = 1;
          for (int i = 0; i < 2; ++i) results.push_back({shape, compute_dtype(dtype)});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          AttentionTask task = task_of(call);
          task.row_maxima = results[1];
          task.inverse_sums = results[2];
          backend_of(results[0])
              .attend(task,
                      swapped_if(call.attributes.as<AttentionAttributes>().result_is_by_tokens,
                                 results[0]));
        },
    .derivatives = &kDerivatives,
    .batching_rule = batch_attention,
    .work = count_flops<2>};

}  // namespace

Tensor apply_attention(const AttentionTask& task) {
  if (task.q.size() == 0 || task.v.size() == 0) return composed_attention(task);
  AttentionAttributes attributes{task};
  Tensors inputs{task.q, task.k, task.v};
  if (const std::optional<Tensor> all = packed(task)) {
    inputs = {*all};
    attributes.packed_key_heads = task.k.shape()[1];
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    attributes.gradient_is_by_tokens[i] = is_by_tokens(inputs[i]);
  // Queries have often been rotated since their projection, and so laid out anew.
  attributes.result_is_by_tokens = is_by_tokens(task.q) || is_by_tokens(task.v);
  for (size_t i = 0; i < kOptionalInputs.size(); ++i) {
    const std::optional<Tensor>& input = task.*kOptionalInputs[i];
    attributes.has[i] = input.has_value();
    if (input) inputs.push_back(*input);
  }
  return swapped_if(attributes.result_is_by_tokens,
                    apply_many({kAttention, inputs, Attributes(attributes)})[0]);
}

}  // namespace numweft::nn
