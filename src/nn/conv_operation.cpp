#include "nn/conv_operation.h"

#include <algorithm>
#include <numeric>

#include "core/backend.h"
#include "numweft/creation.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/copies.h"
#include "ops/elementwise/map_operation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"
#include "primitives/matmul.h"

namespace numweft::nn {
namespace {

/// The first spatial axis of any of the arrays.
constexpr int kDown = 3;

Dims result_shape(std::span<const Tensor> inputs, const ConvAttributes& conv) {
  Dims shape = inputs[1].shape().slice(0, 2);
  shape.insert(conv.filters_first ? 2 : 0, inputs[0].shape()[0]);
  for (const ConvAxis& axis : conv.axes) shape.push_back(axis.outputs);
  return shape;
}

/// From one element of the last three axes to the next, if that is always the same.
std::optional<int64_t> even_step(const Dims& shape, const Dims& strides) {
  const std::optional<Dims> flat = reshaped_strides(shape, strides, {element_count(shape)});
  return flat ? std::optional((*flat)[0]) : std::nullopt;
}

/// With one tap that never leaves the image, the `n` patches may be a strided matrix as they lie.
std::optional<Matrices> strided_form(const Formatted<Patches>& patches, int64_t n) {
  const auto is_inside = [](const Patches::Axis& axis) {
    return axis.taps == 1 && axis.padding == 0 && (axis.outputs - 1) * axis.stride < axis.size;
  };
  const auto& [down, across] = patches.format;
  if (!is_inside(down) || !is_inside(across)) return std::nullopt;
  Matrices strided = patches.stored;
  const std::optional<int64_t> step =
      even_step({n / (down.outputs * across.outputs), down.outputs, across.outputs},
                {strided.column_stride, down.stride * down.step, across.stride * across.step});
  if (!step) return std::nullopt;
  strided.column_stride = *step;
  return strided;
}

void evaluate_conv(const Call& call, std::span<const Tensor> results) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  const Tensor& x = call.inputs[0];
  Tensor filters = call.inputs[1];
  Backend& backend = backend_of(x);
  const Dims taps = filters.shape().slice(2, 5);
  if (!even_step(taps, filters.strides().slice(2, 5)))
    run_copy(call.inputs[1],
             filters = allocate_tensor(call.name(), filters.shape(), filters.dtype(), backend));

  const auto axis = [&](int d) {
    const ConvAxis& given = conv.axes[d];
    return Patches::Axis{taps[d + 1],   given.dilation,       given.outputs,         given.stride,
                         given.padding, x.shape()[kDown + d], x.strides()[kDown + d]};
  };

  const auto matrices = [](const Tensor& of, const Dims& strides) {
    Access access = Access::of(of, of.shape());
    access.strides = strides;
    return Matrices::of(access);
  };
  const int64_t images = x.shape()[0];
  const int64_t groups = x.shape()[1];
  const int64_t m = filters.shape()[1];
  const int64_t n = (conv.filters_first ? images : 1) * conv.axes[0].outputs * conv.axes[1].outputs;
  const MatmulSizes sizes{{conv.filters_first ? 1 : images, groups}, m, n, element_count(taps)};
  const Matrices weights = matrices(filters, {0, filters.strides()[0], filters.strides()[1],
                                              *even_step(taps, filters.strides().slice(2, 5))});
  const Formatted<Patches> patches{
      matrices(x, {x.strides()[0], x.strides()[1], x.strides()[2], x.strides()[0]}),
      {axis(0), axis(1)}};
  const std::optional<Matrices> strided = strided_form(patches, n);
  MatmulEpilogue epilogue{conv.epilogue};
  for (const Tensor& bias : call.inputs.subspan(2))
    epilogue.operands.push_back(matrices(bias, {0, bias.strides()[0], bias.strides()[1], 0}));
  fill_contiguously(results[0], [&](const Tensor& result) {
    const Matrices c = matrices(result, {groups * m * n, m * n, n, 1});
    backend.matmul(strided ? MatmulTask(sizes, weights, *strided, c, epilogue)
                           : MatmulTask(sizes, weights, patches, c, epilogue));
  });
}

/// The epilogue and the last cast, as a map of the sums.
Tensor finished(std::string_view name, const Tensor& sums, std::span<const Tensor> bias,
                const ConvAttributes& conv) {
  if (conv.epilogue == nullptr) return converted(sums, conv.out_dtype);
  Tensors operands{sums};
  operands.insert(operands.end(), bias.begin(), bias.end());
  return apply_map(name,
                   {&ir::with_casts(*conv.epilogue, sums.dtype(), conv.out_dtype), sums.shape(),
                    MapArguments::filled(static_cast<int>(operands.size()), MapArgument::tensor())},
                   operands);
}

std::optional<Tensors> composition(const Call& call) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  if (conv.epilogue == nullptr) return std::nullopt;
  const Tensor sums = apply_conv(call.name(), {call.inputs[0], call.inputs[1]},
                                 {conv.axes, accumulator_dtype(call.inputs[0].dtype())});
  return Tensors{finished(call.name(), sums, call.inputs.subspan(2), conv)};
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  return {product_rule(call, tangents, 0, 1, [&](const Tensor& x, const Tensor& filters) {
    return apply_conv("conv_tangent", {x, filters}, conv);
  })};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  const Tensor& x = call.inputs[0];
  const Tensor& filters = call.inputs[1];
  Tensor cotangent = converted(*cotangents[0], x.dtype());
  if (conv.filters_first) cotangent = moveaxis(cotangent, 2, 0);
  ConvAttributes of_images{conv.axes, x.dtype()};
  // The cotangent slides over the images as a filter would, with the batch as its channels.
  ConvAttributes of_filters{conv.axes, x.dtype(), nullptr, true};
  for (int d = 0; d < 2; ++d) {
    of_images.axes[d].outputs = x.shape()[kDown + d];
    of_filters.axes[d].outputs = filters.shape()[kDown + d];
    std::swap(of_filters.axes[d].stride, of_filters.axes[d].dilation);
  }
  OptionalTensors found(2);
  if (wanted[0]) found[0] = apply_transposed_conv("conv_backward", {cotangent, filters}, of_images);
  if (wanted[1])
    found[1] = apply_conv("conv_weight_backward", {swapaxes(x, 0, 2), moveaxis(cotangent, 0, 2)},
                          of_filters);
  return found;
}

/// The new batch joins the images' own if only they have it, and otherwise the groups.
Tensors batch_conv(const Call& call, const Flags& batched, int64_t size) {
  const auto& conv = call.attributes.as<ConvAttributes>();
  const auto joined = [](const Tensor& x, int axis) {
    Dims shape = x.shape().slice(1, x.ndim());
    shape[axis] *= x.shape()[0];
    return moveaxis(x, 0, axis).reshape(shape);
  };
  const bool joins_groups = std::ranges::count(batched, true) > (batched[0] ? 1 : 0);
  Tensors inputs(call.inputs.begin(), call.inputs.end());
  inputs[0] = joined(as_batch(inputs[0], batched[0], size), joins_groups ? 1 : 0);
  for (size_t i = 1; joins_groups && i < inputs.size(); ++i)
    inputs[i] = joined(as_batch(inputs[i], batched[i], size), 0);
  const Tensor result = apply_conv(call.name(), inputs, conv);
  const int axis = joins_groups ? (conv.filters_first ? 0 : 1) : (conv.filters_first ? 2 : 0);
  Dims shape = result.shape();
  shape[axis] = call.inputs[0].shape()[(batched[0] ? 1 : 0) + (joins_groups ? 1 : 0)];
  shape.insert(axis, size);
  return {moveaxis(result.reshape(shape), axis, 0)};
}

constexpr Derivatives kConvDerivatives{
    composition, forward, reverse,
    [](const Call& /*call*/, const Flags& wanted) { return Flags{wanted[1], wanted[0]}; }};

constexpr Operation kConv{
    .name = "conv",
    .shape_rule =
        [](const Call& call, ResultSpecs& results) {
          const auto& conv = call.attributes.as<ConvAttributes>();
          results.push_back({result_shape(call.inputs, conv), conv.out_dtype});
        },
    .evaluate = evaluate_conv,
    .derivatives = &kConvDerivatives,
    .batching_rule = batch_conv,
    .work =
        [](const Call& call, std::span<const Tensor> results, Work& work) {
          work.flops = 2 * static_cast<double>(results[0].size()) *
                       static_cast<double>(element_count(call.inputs[1].shape().slice(2, 5)));
        }};

/// The elements of a transposed convolution that lie a stride apart, from `first` on, meet the same
/// taps. So they are an ordinary convolution with those, which wastes no work on zeros.
ConvAxis phase_of(const ConvAxis& whole, int64_t first, Window& taps, int d) {
  const int64_t count = taps.shape[d];
  const int64_t shared = std::gcd(whole.stride, whole.dilation);
  const int64_t period = whole.stride / shared;
  int64_t tap = count - 1;
  while (tap >= 0 && (first + whole.padding - tap * whole.dilation) % whole.stride != 0) --tap;
  taps.starts[d] = std::max<int64_t>(tap, 0);
  taps.steps[d] = -period;
  taps.shape[d] = tap < 0 ? 0 : tap / period + 1;
  return {ceil_div(whole.outputs - first, whole.stride), 1, whole.dilation / shared,
          (tap * whole.dilation - first - whole.padding) / whole.stride};
}

}  // namespace

Tensor apply_conv(std::string_view name, const Tensors& inputs, const ConvAttributes& attributes) {
  if (inputs[0].size() > 0 && inputs[1].size() > 0)
    return apply({kConv, inputs, Attributes(attributes), name});
  const Tensor sums = zeros(result_shape(inputs, attributes),
                            {accumulator_dtype(inputs[0].dtype()), inputs[0].device()});
  return finished(name, sums, std::span(inputs).subspan(2), attributes);
}

Tensor apply_transposed_conv(std::string_view name, const Tensors& inputs,
                             const ConvAttributes& attributes) {
  const auto& [down, across] = attributes.axes;
  const Tensor filters = swapaxes(inputs[1], 1, 2);
  const auto phase = [&](int64_t y, int64_t x) {
    Window taps(filters.shape());
    ConvAttributes part = attributes;
    part.axes = {phase_of(attributes.axes[0], y, taps, kDown),
                 phase_of(attributes.axes[1], x, taps, kDown + 1)};
    Tensors operands = inputs;
    operands[1] = view_window(filters, taps);
    return apply_conv(name, operands, part);
  };
  if (down.stride == 1 && across.stride == 1) return phase(0, 0);
  Tensor result = empty(result_shape({{inputs[0], filters}}, attributes),
                        {attributes.out_dtype, filters.device()});
  for (int64_t y = 0; y < std::min(down.stride, down.outputs); ++y) {
    for (int64_t x = 0; x < std::min(across.stride, across.outputs); ++x)
      assign(name, result[{ellipsis, Slice{y, {}, down.stride}, Slice{x, {}, across.stride}}],
             phase(y, x));
  }
  return result;
}

}  // namespace numweft::nn
