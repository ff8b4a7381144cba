#include "nn/resample/resample_operation.h"

#include "base/errors.h"
#include "core/backend.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/memory_order.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

ResampleKind kind_of(const ResampleAttributes& resample) {
  if (resample.takes_choices)
    return resample.is_transposed ? ResampleKind::kSpread : ResampleKind::kPick;
  if (resample.is_transposed || resample.resampling == Resampling::kInterpolation)
    return ResampleKind::kWeighted;
  // The maximum of one tap copies it exactly, whatever its dtype.
  return resample.resampling == Resampling::kAverage ? ResampleKind::kAverage
                                                     : ResampleKind::kMaximum;
}

bool has_weights(const ResampleAttributes& resample) {
  return kind_of(resample) == ResampleKind::kWeighted ||
         kind_of(resample) == ResampleKind::kAverage;
}

/// One of the operation's own results, or a derivative of one, with its channels as axis 1.
Tensor channels_second(const Tensor& x, const ResampleAttributes& resample) {
  return resample.channels_last ? moveaxis(x, -1, 1) : x;
}

/// Applies the operation to the source and perhaps the choices, and gives its own results.
Tensors apply_resample(std::string_view name, Tensors inputs, ResampleAttributes resample) {
  const std::optional<DType> weights =
      has_weights(resample) ? std::optional(compute_dtype(inputs[0].dtype())) : std::nullopt;
  resample.taps = {};
  for (const AxisRule& rule : resample.rules) {
    const ResampleAxis axis =
        windows_of(rule, resample.is_transposed, weights, backend_of(inputs[0]));
    resample.taps.push_back(axis.taps);
    inputs.push_back(axis.windows);
    if (weights) inputs.push_back(*axis.weights);
  }
  return apply_many({kResample, inputs, Attributes(resample), name});
}

DType choice_dtype(const Call& call) {
  int bits = 0;
  for (const AxisRule& rule : call.attributes.as<ResampleAttributes>().rules)
    bits += rule.code_bits();
  if (bits > 31)
    fail<ValueError>("{}: a window of about 2^{} elements is too large to differentiate",
                     call.name(), bits);
  const Tensor& x = call.inputs[0];
  if (capabilities_of(x).uses_host_memory) return x.dtype() == float64 ? int64 : int32;
  return bits < 8 ? int8 : int32;
}

void resample_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& resample = call.attributes.as<ResampleAttributes>();
  Dims shape = call.inputs[0].shape().slice(0, 2);
  for (const AxisRule& rule : resample.rules)
    shape.push_back(resample.is_transposed ? rule.inputs : rule.outputs);
  if (resample.channels_last) shape = permuted(shape, channels_last_order(shape.size()));
  results.push_back({shape, call.inputs[0].dtype()});
  if (resample.gives_choices) results.push_back({shape, choice_dtype(call)});
}

void evaluate_resample(const Call& call, std::span<const Tensor> results) {
  const auto& resample = call.attributes.as<ResampleAttributes>();
  auto input = call.inputs.begin();
  ResampleTask task{kind_of(resample), *input++, channels_second(results[0], resample), {}, {}};
  if (resample.takes_choices) task.choices = *input++;
  if (resample.gives_choices) task.choices = channels_second(results[1], resample);
  for (const AxisRule& rule : resample.rules) {
    const int64_t taps = resample.taps[static_cast<int>(task.axes.size())];
    task.axes.push_back({*input++,
                         {},
                         taps,
                         resample.is_transposed ? 1 : rule.dilation,
                         task.choices ? rule.code_bits() : 0});
    if (has_weights(resample)) task.axes.back().weights = *input++;
  }
  backend_of(task.source).resample(task);
}

/// A maximum that is being differentiated keeps its choices.
std::optional<Tensors> composition(const Call& call) {
  ResampleAttributes resample = call.attributes.as<ResampleAttributes>();
  if (resample.resampling != Resampling::kMaximum || resample.takes_choices ||
      resample.gives_choices)
    return std::nullopt;
  resample.gives_choices = true;
  return Tensors{apply_resample(call.name(), {call.inputs[0]}, resample)[0]};
}

/// Given its choices, each call is linear. This applies that linear map, or its transpose.
Tensor apply_linear(std::string_view name, const Call& call, std::span<const Tensor> results,
                    const Tensor& x, bool transposes) {
  ResampleAttributes resample = call.attributes.as<ResampleAttributes>();
  Tensors inputs{x};
  if (resample.takes_choices) inputs.push_back(call.inputs[1]);
  if (resample.gives_choices) inputs.push_back(channels_second(results[1], resample));
  resample.takes_choices = inputs.size() > 1;
  resample.gives_choices = false;
  resample.is_transposed = resample.is_transposed != transposes;
  return apply_resample(name, inputs, resample)[0];
}

OptionalTensors forward(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& tangents) {
  OptionalTensors found(results.size());
  found[0] = apply_linear("resample_tangent", call, results, *tangents[0], false);
  return found;
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& /*wanted*/) {
  const auto& resample = call.attributes.as<ResampleAttributes>();
  const Tensor cotangent = channels_second(*cotangents[0], resample);
  return {
      channels_second(apply_linear("resample_backward", call, results, cotangent, true), resample)};
}

Flags reads(const Call& call, const Flags& /*wanted*/) {
  const auto& resample = call.attributes.as<ResampleAttributes>();
  Flags flags(call.inputs.size() + 2);
  flags[1] = resample.takes_choices;
  flags.back() = resample.gives_choices;
  return flags;
}

/// The new batch joins the images' own.
Tensors batch_resample(const Call& call, const Flags& batched, int64_t size) {
  const auto& resample = call.attributes.as<ResampleAttributes>();
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  const int64_t images = inputs[0].shape()[batched[0] ? 1 : 0];
  for (int i = 0; i < (resample.takes_choices ? 2 : 1); ++i) {
    const Tensor all = as_batch(inputs[i], batched[i], size);
    inputs[i] = all.reshape(joined({size * images}, all.shape().slice(2, all.ndim())));
  }
  Tensors results = apply_many(call.with_inputs(inputs));
  for (Tensor& result : results)
    result = result.reshape(joined({size, images}, result.shape().slice(1, result.ndim())));
  return results;
}

constexpr Derivatives kDerivatives{composition, forward, reverse, reads};

}  // namespace

const Operation kResample{.name = "resample",
                          .shape_rule = resample_shape_rule,
                          .evaluate = evaluate_resample,
                          .derivatives = &kDerivatives,
                          .batching_rule = batch_resample};

Tensor resampled(std::string_view name, const Tensor& x, Resampling resampling,
                 const std::vector<AxisRule>& rules) {
  // With more taps than this, a pass for each axis is less work, and has more threads.
  constexpr double kMostTaps = 64;
  const ResampleAttributes whole{resampling, rules, is_channels_last(x)};
  double taps = 1;
  for (const AxisRule& rule : rules) taps *= static_cast<double>(rule.most_taps());
  if (taps <= kMostTaps || rules.size() == 1)
    return channels_second(apply_resample(name, {x}, whole)[0], whole);

  // The last axis goes first, so that the first maximum in row-major order still wins a tie. An
  // average starts with the first, since that pass, the largest, then reads whole rows.
  Tensor result = resampling == Resampling::kMaximum ? x : widened(x);
  for (size_t i = 0; i < rules.size(); ++i) {
    const size_t d = resampling == Resampling::kAverage ? i : rules.size() - 1 - i;
    ResampleAttributes pass = whole;
    for (size_t other = 0; other < rules.size(); ++other) {
      if (other != d)
        pass.rules[other] = AxisRule::identity(result.shape()[static_cast<int>(other) + 2]);
    }
    result = channels_second(apply_resample(name, {result}, pass)[0], pass);
  }
  return converted(result, x.dtype());
}

}  // namespace numweft::nn
