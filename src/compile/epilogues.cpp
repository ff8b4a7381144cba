// Moves a map into the kernel of the product or the convolution that only it reads.

#include <algorithm>

#include "compile/fused_formulas.h"
#include "compile/fusion_parts.h"
#include "core/backend.h"
#include "ir/arithmetic.h"
#include "ir/repeat.h"
#include "nn/norms/conv_moments.h"
#include "nn/norms/moments.h"
#include "ops/elementwise/map_operation.h"
#include "ops/matmul/matmul_operation.h"

namespace numweft::tracing {
namespace {

/// The epilogue is written out for each of a thread's many sums.
constexpr size_t kMostNodes = 96;

/// A GPU's product keeps few threads on a multiprocessor, and their registers are full of sums. One
/// elementary function hides behind the next tile's loads, but more run faster in a map of their
/// own, unless the result is so small that the launch counts for more.
bool slows_product(const Step& step, const Capabilities& device) {
  const auto& map = step.attributes.as<MapAttributes>();
  return device.queues_work && std::ranges::count_if(map.formula->nodes, ir::is_elementary) > 1 &&
         element_count(map.shape) * itemsize(step.results[0].dtype) > device.bytes_per_launch;
}

/// Whether a kernel that has its sums in this dtype can compute the map, and store its result.
bool suits_epilogue(const Step& step, DType sums) {
  const auto& map = step.attributes.as<MapAttributes>();
  const DType stored = step.results[0].dtype;
  return is_real_float(sums) && (stored == sums || (sums == float32 && is_half(stored))) &&
         element_count(map.shape) > 0 && map.formula->nodes.size() <= kMostNodes &&
         !ir::has_loop(*map.formula) &&
         std::ranges::count(map.arguments, Access::Kind::kIndex, &MapArgument::kind) == 0;
}

/// The map as a product, if it can be one. It reads the result of `product` and nothing else does.
std::optional<Step> with_epilogue(const Step& product, const Step& step) {
  const auto& map = step.attributes.as<MapAttributes>();
  MatmulAttributes attributes = product.attributes.as<MatmulAttributes>();
  const DType sums = accumulator_dtype(product.inputs[0].dtype);
  const int64_t count = element_count(attributes.shape);
  const Place& result = step.results[0];
  if (!suits_epilogue(step, sums) || !is_in_order({map.shape, result.layout.strides}, count))
    return std::nullopt;

  Step merged = product;
  const Layout view{attributes.shape, contiguous_strides(attributes.shape)};
  merged.results = {
      {result.buffer, result.dtype, {view.shape, view.strides, result.layout.offset}}};
  const auto is_product = [&](const Place& input) {
    return input.buffer == product.results[0].buffer;
  };
  for (const Place& input : step.inputs) {
    const Layout spread = broadcast_layout(input.layout, map.shape);
    const std::optional<Layout> moved = follow_view(spread, view);
    if (is_product(input) ? !is_in_order(spread, count) : !moved || is_complex(input.dtype))
      return std::nullopt;
    if (!is_product(input)) merged.inputs.push_back({input.buffer, input.dtype, *moved});
  }
  if (merged.inputs.size() > 2 + kMaxEpilogueOperands ||
      std::ranges::count(merged.inputs, result.buffer, &Place::buffer) > 0)
    return std::nullopt;

  std::vector<DType> types{sums};
  for (size_t i = 2; i < merged.inputs.size(); ++i) types.push_back(merged.inputs[i].dtype);
  // Among the operands and among the scalars, those of the product's own epilogue come first.
  const auto own_scalars = std::ssize(attributes.epilogue_scalars);
  if (own_scalars > 0) {
    const std::vector<DType>& inputs = attributes.epilogue->inputs;
    types.insert(types.end(), inputs.end() - own_scalars, inputs.end());
  }
  for (int i = 0; i < map.arguments.size(); ++i) {
    if (map.arguments[i].is_tensor()) continue;
    if (is_complex(map.formula->inputs[i])) return std::nullopt;
    types.push_back(map.formula->inputs[i]);
    attributes.epilogue_scalars.push_back(map.arguments[i].scalar);
  }
  if (attributes.epilogue_scalars.size() > kMaxEpilogueScalars) return std::nullopt;

  merged.fused = interned(ir::make_plain_formula(
      fused_name({product.name, step.name}), types, [&](const ir::Values& x) {
        ir::Builder& builder = *x[0].builder;
        auto operand = x.begin() + std::ssize(product.inputs) - 1;
        auto scalar = x.begin() + std::ssize(merged.inputs) - 1 + own_scalars;
        ir::Values own_inputs(x.begin(), operand);
        own_inputs.insert(own_inputs.end(), scalar - own_scalars, scalar);
        const ir::Value own =
            attributes.epilogue != nullptr ? (*attributes.epilogue)(builder, own_inputs)[0] : x[0];
        ir::Values arguments;
        auto input = step.inputs.begin();
        for (const MapArgument& argument : map.arguments) {
          arguments.push_back(!argument.is_tensor()  ? *scalar++
                              : is_product(*input++) ? ir::cast(own, attributes.out_dtype)
                                                     : *operand++);
        }
        return ir::Values{ir::cast((*map.formula)(builder, arguments)[0], sums)};
      }));
  const ir::Formula& epilogue = *merged.fused;
  attributes.epilogue = epilogue.is_identity() ? nullptr : &epilogue;
  attributes.out_dtype = result.dtype;
  merged.set_attributes(attributes);
  merged.name = epilogue.name;
  return merged;
}

/// Where the convolution must store its results, so that they land where the map would put them.
std::optional<Layout> destination_of(const Layout& written, const Layout& read,
                                     const Layout& result) {
  if (read == broadcast_layout(written, written.shape)) return result;
  const int64_t count = element_count(written.shape);
  if (!is_in_order(read, count) || !is_in_order({read.shape, result.strides}, count))
    return std::nullopt;
  return Layout{written.shape, written.strides, result.offset};
}

/// The map as a convolution, if it can be one. A convolution's epilogue takes no scalars, so the
/// map's become constants of the formula. Nor does it take any array but its bias.
std::optional<Step> with_conv_epilogue(const Step& conv, const Step& step,
                                       const Capabilities& device) {
  const auto& map = step.attributes.as<MapAttributes>();
  nn::ConvAttributes attributes = conv.attributes.as<nn::ConvAttributes>();
  const DType sums = compute_dtype(conv.inputs[0].dtype);
  const Place& result = step.results[0];
  const auto is_same_read = [&](const Place& x) { return x == step.inputs[0]; };
  // Without any epilogue, the CPU sums straight into the result.
  if (attributes.computes == ConvRole::kFilters || !suits_epilogue(step, sums) ||
      (!device.queues_work && attributes.epilogue == nullptr) ||
      !std::ranges::all_of(step.inputs, is_same_read) ||
      step.inputs[0].dtype != attributes.out_dtype ||
      std::ranges::any_of(map.formula->inputs, is_complex) || result.layout.shape != map.shape ||
      std::ranges::count(conv.inputs, result.buffer, &Place::buffer) > 0)
    return std::nullopt;
  const std::optional<Layout> destination = destination_of(
      conv.results[0].layout, broadcast_layout(step.inputs[0].layout, map.shape), result.layout);
  if (!destination) return std::nullopt;

  Step merged = conv;
  merged.results = {{result.buffer, result.dtype, *destination}};
  std::vector<DType> types{sums};
  if (conv.inputs.size() > 2) types.push_back(conv.inputs[2].dtype);
  merged.fused = interned(
      ir::make_plain_formula(fused_name({conv.name, step.name}), types, [&](const ir::Values& x) {
        ir::Builder& builder = *x[0].builder;
        const ir::Value own =
            attributes.epilogue != nullptr ? (*attributes.epilogue)(builder, x)[0] : x[0];
        ir::Values arguments;
        for (const MapArgument& argument : map.arguments) {
          arguments.push_back(argument.is_tensor()
                                  ? ir::cast(own, attributes.out_dtype)
                                  : builder.emit(ir::Op::kConstant,
                                                 map.formula->inputs[arguments.size()], {},
                                                 argument.scalar.words[0]));
        }
        return ir::Values{ir::cast((*map.formula)(builder, arguments)[0], sums)};
      }));
  attributes.epilogue = merged.fused.get();
  attributes.out_dtype = result.dtype;
  merged.set_attributes(attributes);
  merged.name = merged.fused->name;
  return merged;
}

/// A pointwise convolution of channels-last images as the product that it is, whose epilogue can
/// read other arrays, such as a residual.
std::optional<Step> as_product(const Step& conv) {
  const auto& attributes = conv.attributes.as<nn::ConvAttributes>();
  if (attributes.computes != ConvRole::kOutputs || attributes.groups != 1 ||
      !std::ranges::all_of(attributes.axes, &ConvAxis::is_pointwise))
    return std::nullopt;
  const auto is_dense_by_pixel = [](const Layout& x, int channel) {
    const Dims order = axes_last(x.shape.size(), 1U << channel);
    return is_in_order({permuted(x.shape, order), permuted(x.strides, order)},
                       element_count(x.shape));
  };
  const Layout& images = conv.inputs[0].layout;
  const Layout& filters = conv.inputs[1].layout;
  const Layout& outputs = conv.results[0].layout;
  if (!is_dense_by_pixel(images, 1) ||
      !is_dense_by_pixel(outputs, nn::conv_result_channel_axis(attributes, outputs.shape.size())))
    return std::nullopt;
  const int64_t channels = images.shape[1];
  const Dims shape{element_count(images.shape) / channels, filters.shape[0]};
  Step product = conv;
  product.operation = &kMatmul;
  product.inputs[0].layout = {{shape[0], channels}, {channels, 1}, images.offset};
  product.inputs[1].layout = {
      {channels, shape[1]}, {filters.strides[1], filters.strides[0]}, filters.offset};
  product.results[0].layout = {shape, contiguous_strides(shape), outputs.offset};
  product.set_attributes(MatmulAttributes{.shape = shape,
                                          .out_dtype = attributes.out_dtype,
                                          .epilogue = attributes.epilogue,
                                          .precision = attributes.precision});
  return product;
}

/// The map, as a part of the product or the convolution `producer`.
std::optional<Step> merged_into(const Step& producer, const Step& step,
                                const Capabilities& device) {
  if (takes_epilogue(producer.operation)) return with_epilogue(producer, step);
  if (producer.operation != &nn::kConv) return std::nullopt;
  if (std::optional<Step> merged = with_conv_epilogue(producer, step, device)) return merged;
  const std::optional<Step> product = as_product(producer);
  return product ? with_epilogue(*product, step) : std::nullopt;
}

/// Whether `moments` folds all of the convolution's result but its channels.
bool has_moments_of_channels(const Step& conv, const Step& moments) {
  const auto& attributes = conv.attributes.as<nn::ConvAttributes>();
  const Layout& written = conv.results[0].layout;
  const Layout& read = moments.inputs[0].layout;
  const int channel = nn::conv_result_channel_axis(attributes, written.shape.size());
  const uint32_t folded = moments.attributes.as<nn::MomentsAttributes>().axes;
  const int kept = std::countr_one(folded);
  return attributes.computes == ConvRole::kOutputs &&
         moments.inputs[0].dtype == attributes.out_dtype &&
         std::popcount(folded) == read.shape.size() - 1 && read.offset == written.offset &&
         element_count(read.shape) == element_count(written.shape) &&
         !may_overlap_itself(read.shape, read.strides) &&
         read.shape[kept] == written.shape[channel] &&
         read.strides[kept] == written.strides[channel];
}

/// A GPU takes batch norm's statistics as it stores the convolution before it.
void fuse_moments(Program& program) {
  const Uses uses(program);
  const auto can_move = [&](const Place& x) {
    return uses.is_value(x.buffer) && x.layout.strides == contiguous_strides(x.layout.shape);
  };
  for (Step& step : program.steps) {
    if (step.operation != &nn::kMoments || !uses.is_value(step.inputs[0].buffer)) continue;
    const int buffer = step.inputs[0].buffer;
    Step& conv = program.steps[uses.writers[buffer][0]];
    if (conv.operation != &nn::kConv ||
        !program.buffers[buffer].backend->capabilities().queues_work ||
        !has_moments_of_channels(conv, step) || !std::ranges::all_of(step.results, can_move))
      continue;
    conv.operation = &nn::kConvMoments;
    conv.name = nn::kConvMoments.name;
    conv.set_attributes(nn::ConvMomentsAttributes{conv.attributes.as<nn::ConvAttributes>(),
                                                  step.attributes.as<nn::MomentsAttributes>().eps});
    conv.results.insert(conv.results.end(), step.results.begin(), step.results.end());
    step.operation = nullptr;
  }
  std::erase_if(program.steps, [](const Step& step) { return step.operation == nullptr; });
}

}  // namespace

void fuse_epilogues(Program& program) {
  fuse_moments(program);
  const Uses uses(program);
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const Step& step = program.steps[i];
    if (step.operation != &kMap || step.results.size() != 1 || step.placements) continue;
    const Capabilities& device = backend_of(program, step).capabilities();
    if (slows_product(step, device)) continue;
    for (const Place& input : step.inputs) {
      if (!uses.is_value(input.buffer) || uses.is_output[input.buffer] ||
          uses.readers[input.buffer].size() != 1)
        continue;
      const int writer = uses.writers[input.buffer][0];
      const Step& product = program.steps[writer];
      const auto has_changed = [&](const Place& x) {
        return uses.is_written_between(x.buffer, writer, i);
      };
      if (std::ranges::any_of(product.inputs, has_changed)) continue;
      if (std::optional<Step> merged = merged_into(product, step, device)) {
        program.steps[i] = std::move(*merged);
        break;
      }
    }
  }
}

}  // namespace numweft::tracing
