#include "nn/conv_operation.h"

#include <algorithm>

#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

/// The role of the first or the second input.
ConvRole role_of_input(ConvRole computes, int input) {
  return static_cast<ConvRole>(input + (input >= static_cast<int>(computes) ? 1 : 0));
}

bool has_channels_last(const ConvAttributes& conv) {
  return conv.channels_last[static_cast<size_t>(conv.computes)];
}

using InputShapes = std::array<Dims, 2>;

InputShapes shapes_of(std::span<const Tensor> inputs) {
  return {inputs[0].shape(), inputs[1].shape()};
}

/// The sizes of a call, as a task that has no arrays yet.
ConvTask sizes_of(const InputShapes& inputs, const ConvAttributes& conv) {
  ConvTask task{conv.computes, 0, conv.groups, 0, 0, conv.axes, {}, {}, {}, conv.epilogue};
  task.precision = conv.precision;
  for (int i = 0; i < 2; ++i) {
    const Dims& shape = inputs[i];
    const ConvRole role = role_of_input(conv.computes, i);
    if (role == ConvRole::kFilters) {
      task.filter_count = shape[0] / conv.groups;
      task.channels = shape[1];
    } else {
      task.batch = shape[0];
      (role == ConvRole::kImages ? task.channels : task.filter_count) = shape[1] / conv.groups;
    }
  }
  return task;
}

Dims result_shape(const InputShapes& inputs, const ConvAttributes& conv) {
  const Dims grouped = sizes_of(inputs, conv).result_shape();
  const bool is_filters = conv.computes == ConvRole::kFilters;
  Dims shape = with_batch(grouped[kOuterDim] * (is_filters ? conv.groups : 1),
                          grouped.slice(kConvRank - (inputs[0].size() - 2), kConvRank));
  shape.insert(conv_result_channel_axis(conv, inputs[0].size()),
               grouped[kChannelDim] * (is_filters ? 1 : conv.groups));
  return shape;
}

/// `x` over the dimensions that a task's arrays have.
Access grouped_access(const ConvTask& task, ConvRole role, const Tensor& x, int channel_axis) {
  Access access = Access::of(x, x.shape());
  const Dims& given = x.strides();
  const Dims shape = task.shape_of(role);
  const int64_t channel = given[channel_axis];
  access.strides = {given[0],
                    role == ConvRole::kFilters ? shape[0] * given[0] : shape[kChannelDim] * channel,
                    channel};
  while (access.strides.size() + x.ndim() - 2 < kConvRank) access.strides.push_back(0);
  for (int d = 1; d < x.ndim(); ++d) {
    if (d != channel_axis) access.strides.push_back(given[d]);
  }
  // The stride of a single element means nothing, and must not look misaligned.
  for (int d = 0; d < kConvRank; ++d) access.strides[d] *= shape[d] > 1 ? 1 : 0;
  return access;
}

/// The epilogue and the last cast, as a map of the sums.
Tensor finished(std::string_view name, const Tensor& sums, std::span<const Tensor> biases,
                const ConvAttributes& conv) {
  if (conv.epilogue == nullptr) return converted(sums, conv.out_dtype);
  Tensors operands{sums};
  for (const Tensor& bias : biases) {
    const int later_axes = sums.ndim() - 1 - conv_result_channel_axis(conv, sums.ndim());
    operands.push_back(bias.reshape(with_batch(bias.size(), Dims::filled(later_axes, 1))));
  }
  return apply_map(name,
                   {&ir::with_casts(*conv.epilogue, sums.dtype(), conv.out_dtype), sums.shape(),
                    MapArguments::filled(static_cast<int>(operands.size()), MapArgument::tensor())},
                   operands);
}

/// The result with the operation's own order of axes.
Tensor dispatch(std::string_view name, const Tensors& inputs, const ConvAttributes& conv) {
  if (inputs[0].size() > 0 && inputs[1].size() > 0)
    return apply({kConv, inputs, Attributes(conv), name});
  const Tensor sums = zeros(result_shape(shapes_of(inputs), conv),
                            {compute_dtype(inputs[0].dtype()), inputs[0].device()});
  return finished(name, sums, std::span(inputs).subspan(2), conv);
}

std::optional<Tensors> composition(const Call& call) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  if (conv.epilogue == nullptr) return std::nullopt;
  ConvAttributes bare = conv;
  bare.epilogue = nullptr;
  bare.out_dtype = compute_dtype(call.inputs[0].dtype());
  const Tensor sums = dispatch(call.name(), {call.inputs[0], call.inputs[1]}, bare);
  return Tensors{finished(call.name(), sums, call.inputs.subspan(2), conv)};
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  return {product_rule(call, tangents, 0, 1, [&](const Tensor& first, const Tensor& second) {
    return dispatch("conv_tangent", {first, second}, conv);
  })};
}

/// The gradient of one input is computed from the other, with the cotangent in the result's role.
OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  const DType dtype = call.inputs[0].dtype();
  Tensor cotangent = converted(*cotangents[0], dtype);
  if (has_channels_last(conv)) cotangent = moveaxis(cotangent, -1, 1);
  OptionalTensors found(2);
  for (int i = 0; i < 2; ++i) {
    if (!wanted[i]) continue;
    ConvAttributes gradient = conv;
    gradient.computes = role_of_input(conv.computes, i);
    gradient.out_dtype = dtype;
    Tensors inputs{call.inputs[1 - i], cotangent};
    if (role_of_input(gradient.computes, 0) == conv.computes) std::swap(inputs[0], inputs[1]);
    found[i] = apply_conv(
        gradient.computes == ConvRole::kFilters ? "conv_weight_backward" : "conv_backward", inputs,
        gradient);
  }
  return found;
}

/// The new batch joins the images' own if the filters and the bias lack it, and otherwise the
/// groups.
Tensors batch_conv(const Call& call, const Flags& batched, int64_t size) {
  ConvAttributes conv = call.attributes.as<ConvAttributes>();
  const int source = conv.computes == ConvRole::kImages ? 1 : 0;
  const bool joins_groups = conv.computes == ConvRole::kFilters ||
                            std::ranges::count(batched, true) > (batched[source] ? 1 : 0);
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  InputShapes items = shapes_of(inputs);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!joins_groups && i != source) continue;
    const Tensor whole = as_batch(inputs[i], batched[i], size);
    const bool is_image = i < 2 && role_of_input(conv.computes, i) != ConvRole::kFilters;
    const int axis = joins_groups && is_image ? 1 : 0;
    Dims shape = whole.shape().slice(1, whole.ndim());
    if (i < 2) items[i] = shape;
    shape[axis] *= size;
    inputs[i] = moveaxis(whole, 0, axis).reshape(shape);
  }
  Dims shape = result_shape(items, conv);
  const int axis = joins_groups && conv.computes != ConvRole::kFilters
                       ? conv_result_channel_axis(conv, shape.size())
                       : 0;
  shape.insert(axis, size);
  if (size == 0) return {moveaxis(zeros(shape, {conv.out_dtype, inputs[0].device()}), axis, 0)};
  if (joins_groups) conv.groups *= size;
  return {moveaxis(dispatch(call.name(), inputs, conv).reshape(shape), axis, 0)};
}

constexpr Derivatives kConvDerivatives{
    composition, forward, reverse,
    [](const Call& /*call*/, const Flags& wanted) { return Flags{wanted[1], wanted[0]}; }};

}  // namespace

const Operation kConv{
    .name = "conv",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const auto& conv = call.attributes.as<ConvAttributes>();
          results.push_back({result_shape(shapes_of(call.inputs), conv), conv.out_dtype});
        },
    .evaluate =
        [](const Call& call, std::span<const Tensor> results) {
          backend_of(results[0])
              .convolve(conv_task(call.inputs, call.attributes.as<ConvAttributes>(), results[0]));
        },
    .derivatives = &kConvDerivatives,
    .batching_rule = batch_conv,
    .work =
        [](const Call& call, std::span<const Tensor> /*results*/, Work& work) {
          const ConvTask task =
              sizes_of(shapes_of(call.inputs), call.attributes.as<ConvAttributes>());
          work.flops = 2 * static_cast<double>(task.output_pixels()) *
                       static_cast<double>(element_count(task.shape_of(ConvRole::kFilters)));
        }};

ConvTask conv_task(std::span<const Tensor> inputs, const ConvAttributes& conv,
                   const Tensor& result) {
  ConvTask task = sizes_of(shapes_of(inputs), conv);
  for (int i = 0; i < 2; ++i) {
    const ConvRole role = role_of_input(conv.computes, i);
    task.array(role) = grouped_access(task, role, inputs[i], 1);
  }
  task.array(conv.computes) =
      grouped_access(task, conv.computes, result, conv_result_channel_axis(conv, result.ndim()));
  for (const Tensor& bias : inputs.subspan(2)) {
    task.bias = Access::of(bias, bias.shape());
    const int64_t step = task.bias->strides[0];
    task.bias->strides = {0, task.result_channels() * step, step, 0, 0, 0};
  }
  return task;
}

Tensor apply_conv(std::string_view name, const Tensors& inputs, const ConvAttributes& attributes) {
  const Tensor result = dispatch(name, inputs, attributes);
  return has_channels_last(attributes) ? moveaxis(result, -1, 1) : result;
}

}  // namespace numweft::nn
