// Batch norm, instance norm and group norm, in either layout. The forward pass is the moments and
// then a map, which `compile` fuses with the activation and the residual that follow. The backward
// pass is one reduction and one map.

#include <algorithm>

#include "base/errors.h"
#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "nn/norms/moments.h"
#include "nn/norms/row_statistics.h"
#include "numweft/autograd.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/copies.h"
#include "ops/elementwise/memory_order.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using ir::Value;
using ir::Values;
using MaybeTensor = std::optional<Tensor>;

// The tensors of a norm's map. It may lack the bias, or both the weight and the bias. A last
// argument, which only the reverse rule reads, says how many channels share their statistics.
enum Input : uint8_t { kX, kMean, kInverse, kWeight, kBias };

/// A formula of these tensors, and then of a number if it has a dtype. `body` gets them all in
/// the dtype of the statistics. It is made once for each name, `variant` and list of dtypes.
template <class Made>
const Made& memoized(std::string_view name, const Tensors& tensors, std::optional<DType> number,
                     int variant, FunctionRef<Values(const Values&)> body,
                     FunctionRef<Made(ir::Formula&&)> make) {
  static MemoTable<Made> table;
  const DType work = tensors[kMean].dtype();
  MemoKey key(name.data(), variant);
  for (const Tensor& tensor : tensors) key.add(tensor.dtype());
  return table.get(key, [&] {
    std::vector<DType> inputs;
    for (const Tensor& tensor : tensors) inputs.push_back(tensor.dtype());
    if (number) inputs.push_back(*number);
    return make(ir::make_formula(name, inputs, [&](Values v) {
      for (Value& value : v) value = ir::cast(value, work);
      return body(v);
    }));
  });
}

const ir::Formula& formula_of(std::string_view name, const Tensors& tensors,
                              std::optional<DType> number, int variant,
                              FunctionRef<Values(const Values&)> body) {
  return memoized<ir::Formula>(name, tensors, number, variant, body,
                               [](ir::Formula&& formula) { return std::move(formula); });
}

Value standardized_input(const Values& v) { return (v[kX] - v[kMean]) * v[kInverse]; }

/// Without eps, the deviations may be so tiny that a GPU would flush some of them to zero.
Value standardized_tiny_input(const Values& v) {
  const Value is_tiny = v[kInverse] > power_of_two(v[kInverse], 90);
  const Value up = ir::select(is_tiny, power_of_two(v[kX], 32), 1);
  const Value down = ir::select(is_tiny, power_of_two(v[kX], -32), 1);
  return ir::fma(v[kX], up, -(v[kMean] * up)) * (v[kInverse] * down);
}

MapArguments tensors_and(const Tensors& tensors, const ElementBits& number) {
  MapArguments arguments =
      MapArguments::filled(static_cast<int>(tensors.size()), MapArgument::tensor());
  arguments.push_back(MapArgument::value(number));
  return arguments;
}

/// The two sums of each channel become the weighted totals of its group of `size` channels.
Tensors pooled_in_groups(const Tensors& sums, const Tensor& weight, int64_t size) {
  // In either layout, the channels are the last axis that has not been folded.
  const Dims& shape = sums[0].shape();
  Dims grouped = shape;
  while (grouped.back() == 1) grouped.pop_back();
  grouped.back() /= size;
  grouped.push_back(size);
  Tensors operands;
  for (const Tensor& x : {sums[0], sums[1], broadcast_to(weight, shape)})
    operands.push_back(x.reshape(grouped));
  const ir::Formula& formula = formula_of(
      "norm_backward_groups", operands, {}, 0,
      [](const Values& v) { return Values{ir::row_sum(v[0] * v[2]), ir::row_sum(v[1] * v[2])}; });
  Tensors totals = apply_formula(formula.name,
                                 {.formula = &formula,
                                  .shape = grouped,
                                  .arguments = MapArguments::filled(3, MapArgument::tensor()),
                                  .row_axes = 1U << (grouped.size() - 1)},
                                 operands);
  for (Tensor& total : totals) total = total.reshape(shape);
  return totals;
}

/// The gradient of x includes what flows through its statistics, so those get none themselves.
OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const auto& map = call.attributes.as<MapAttributes>();
  const Dims& shape = map.shape;
  const std::span<const Tensor> inputs = call.inputs;
  const Tensor& x = inputs[kX];
  const DType work = inputs[kMean].dtype();
  const uint32_t folded =
      broadcast_axes(inputs[kMean].shape(), shape) & ~broadcast_axes(x.shape(), shape);

  Tensors operands{broadcast_to(x, shape), inputs[kMean], inputs[kInverse], *cotangents[0]};
  const auto& reduction = memoized<ir::Reduction>(
      "norm_backward_sums", operands, {}, 0,
      [](const Values& v) { return Values{v[3], v[3] * standardized_input(v)}; },
      [&](const ir::Formula& start) { return sum_reduction(start, std::vector{work, work}); });
  Tensors sums = apply_reduction(reduction.start.name, operands, {&reduction, folded, true});
  OptionalTensors found(inputs.size());
  const bool has_weight = inputs.size() > kWeight;
  if (has_weight && wanted[kWeight]) found[kWeight] = summed_like(sums[1], inputs[kWeight]);
  if (inputs.size() > kBias && wanted[kBias]) found[kBias] = summed_like(sums[0], inputs[kBias]);
  if (!wanted[kX] || x.size() == 0) return found;

  const auto group_size = static_cast<int64_t>(map.arguments.back().scalar.words[0]);
  const bool weighs_sums = group_size > 1;
  if (weighs_sums) sums = pooled_in_groups(sums, inputs[kWeight], group_size);
  operands.insert(operands.end(), sums.begin(), sums.end());
  if (has_weight) operands.push_back(inputs[kWeight]);
  const auto gradient = [&](const Values& v) {
    const Value cotangent = weighs_sums ? v[3] * v[6] : v[3];
    const Value rest = ir::fma(ir::fma(standardized_input(v), v[5], v[4]), v.back(), cotangent);
    const Value factor = has_weight && !weighs_sums ? v[kInverse] * v[6] : v[kInverse];
    return Values{ir::cast(rest * factor, x.dtype())};
  };
  const ir::Formula& formula = formula_of("norm_backward", operands, work, weighs_sums, gradient);
  const int64_t count = std::max<int64_t>(reduced_count(shape, folded) * group_size, 1);
  const MapArguments arguments =
      tensors_and(operands, encode(call.name(), -1 / static_cast<double>(count), work));
  found[kX] = summed_like(apply_map(formula.name, {&formula, shape, arguments}, operands), x);
  return found;
}

constexpr Derivatives kThroughStatistics{
    .reverse = reverse, .reads = [](const Call& call, const Flags& /*wanted*/) {
      return Flags(std::min<size_t>(call.inputs.size(), kBias), true);
    }};

Tensor along_channels(const Tensor& vector, const Tensor& x) {
  return vector.reshape(joined(vector.shape(), Dims::filled(x.ndim() - 2, 1)));
}

/// A norm of [batch, channels, ...], with its optional weight and bias for each channel.
class ChannelNorm {
 public:
  ChannelNorm(std::string_view name, const Tensor& x, MaybeTensor weight, MaybeTensor bias,
              double eps)
      : name_(name),
        dtype_(real_float_for(name, x.dtype())),
        has_eps_(eps > 0),
        weight_(std::move(weight)),
        bias_(std::move(bias)) {
    if (!(eps >= 0)) fail<ValueError>("{}: eps is {}, but must be 0 or more", name, eps);
    for (const MaybeTensor& given : {weight_, bias_}) {
      if (given) real_float_for(name, given->dtype());
    }
  }

  /// The statistics are those of `x` itself, in groups of `group_size` channels, unless that is 0.
  Tensor apply(const Tensor& x, const Tensor& mean, const Tensor& inverse,
               int64_t group_size) const {
    Tensors operands{x, mean, inverse};
    if (weight_ || bias_ || group_size > 1) {
      const Tensor weight =
          weight_ ? *weight_ : ones({x.shape()[1]}, {mean.dtype(), mean.device()});
      operands.push_back(along_channels(weight, x));
    }
    if (bias_) operands.push_back(along_channels(*bias_, x));
    const auto normalize = [&](const Values& v) {
      const Value y = has_eps_ ? standardized_input(v) : standardized_tiny_input(v);
      return Values{ir::cast(bias_                       ? ir::fma(y, v[kWeight], v[kBias])
                             : operands.size() > kWeight ? y * v[kWeight]
                                                         : y,
                             dtype_)};
    };
    const MapAttributes map{
        .formula = &formula_of(name_, operands, uint32, static_cast<int>(dtype_) * 2 + has_eps_,
                               normalize),
        .shape = x.shape(),
        .arguments = tensors_and(operands, encode(name_, group_size, uint32)),
        .custom_reverse = group_size > 0 ? &kThroughStatistics : nullptr};
    if (!is_channels_last(x)) return apply_map(name_, map, operands);
    return apply_formula_in_order(name_, map, operands, channels_last_order(x.ndim()))[0];
  }

 private:
  std::string_view name_;
  DType dtype_;
  bool has_eps_;
  MaybeTensor weight_;
  MaybeTensor bias_;
};

void check_running_statistics(std::string_view name, const MaybeTensor& mean,
                              const MaybeTensor& variance, bool are_updated) {
  if (mean.has_value() != variance.has_value() || (!are_updated && !mean))
    fail<ValueError>(
        "{}: needs both running_mean and running_var, or neither and the statistics of x", name);
  if (!are_updated || !mean) return;
  if (!(is_real_float(mean->dtype()) && is_real_float(variance->dtype())))
    fail<TypeError>("{}: running statistics must be real floats, not {} and {}", name,
                    mean->dtype(), variance->dtype());
  if (!(mean->is_writable() && variance->is_writable()))
    fail<ValueError>(
        "{}: updates the running statistics in place, but they are read-only, as the arrays that "
        "grad, vjp or jvp differentiates are; pass them in an argument that is not differentiated",
        name);
}

/// Batch norm and instance norm. Each takes statistics over all axes but those in `kept`.
Tensor tracking_norm(std::string_view name, uint32_t kept, const Tensor& x,
                     const std::array<MaybeTensor, 4>& operands, const BatchNormOptions& options) {
  if (x.ndim() < 2)
    fail<ValueError>("{}: x has shape {}, but must be [batch, channels, ...]", name, x.shape());
  const int64_t channels = x.shape()[1];
  for (const MaybeTensor& operand : operands) {
    if (operand && operand->shape() != Dims{channels})
      fail<ValueError>("{}: an operand of shape {} does not fit {} channels", name,
                       operand->shape(), channels);
  }
  const auto& [running_mean, running_var, weight, bias] = operands;
  check_running_statistics(name, running_mean, running_var, options.training);
  const ChannelNorm norm(name, x, weight, bias, options.eps);
  if (!options.training) {
    const DType work = float_for(x.dtype());
    const Tensor inverse = rsqrt(converted(*running_var, work) + options.eps);
    return norm.apply(x, along_channels(converted(*running_mean, work), x),
                      along_channels(inverse, x), 0);
  }

  const uint32_t axes = axis_mask(name, {}, x.ndim()) & ~kept;
  const auto count = static_cast<double>(reduced_count(x.shape(), axes));
  if (count == 1)
    fail<ValueError>("{}: x of shape {} has one value for each statistic, and needs more", name,
                     x.shape());
  const Moments found = moments(x, axes, options.eps);
  Tensor y = norm.apply(x, found.mean, found.inverse_deviation, 1);
  if (!running_mean || x.size() == 0) return y;
  const auto move_toward = [&](const Tensor& running, const Tensor& statistic, double factor) {
    const Tensor items = stop_gradient(statistic).reshape({-1, channels});
    assign(
        name, running,
        fma(items.shape()[0] > 1 ? items.mean(0) : items.reshape({channels}),
            options.momentum * factor, widened(stop_gradient(running)) * (1 - options.momentum)));
  };
  move_toward(*running_mean, found.mean, 1);
  move_toward(*running_var, found.variance, count / (count - 1));
  return y;
}

}  // namespace

Tensor batch_norm(const Tensor& x, const MaybeTensor& running_mean, const MaybeTensor& running_var,
                  const MaybeTensor& weight, const MaybeTensor& bias,
                  const BatchNormOptions& options) {
  return tracking_norm("batch_norm", 0b10, x, {running_mean, running_var, weight, bias}, options);
}

Tensor instance_norm(const Tensor& x, const MaybeTensor& running_mean,
                     const MaybeTensor& running_var, const MaybeTensor& weight,
                     const MaybeTensor& bias, const InstanceNormOptions& options) {
  return tracking_norm("instance_norm", 0b11, x, {running_mean, running_var, weight, bias},
                       {options.use_input_stats, options.momentum, options.eps});
}

Tensor group_norm(const Tensor& x, int64_t groups, const MaybeTensor& weight,
                  const MaybeTensor& bias, double eps) {
  constexpr std::string_view kName = "group_norm";
  if (x.ndim() < 2 || groups < 1 || x.shape()[1] % groups != 0) {
    fail<ValueError>("group_norm: axis 1 of shape {} does not make {} equal groups", x.shape(),
                     groups);
  }
  const int64_t channels = x.shape()[1];
  for (const MaybeTensor& given : {weight, bias}) {
    if (given && given->shape() != Dims{channels}) {
      fail<ValueError>("group_norm: a weight or bias of shape {} does not fit {} channels",
                       given->shape(), channels);
    }
  }
  const ChannelNorm norm(kName, x, weight, bias, eps);
  const int64_t size = channels / groups;
  const Dims shape{x.shape()[0], groups, size, element_count(x.shape().slice(2, x.ndim()))};
  const Moments found = moments(x.reshape(shape), 0b1100, eps);
  // With statistics for each channel, the map has the shape of x, and fuses with what follows.
  Tensors statistics{found.mean, found.inverse_deviation};
  if (size != 1) {
    const ir::Formula& copies =
        formula_of("repeat", statistics, {}, 0, [](const Values& v) { return v; });
    statistics = apply_formula(
        copies.name,
        {&copies, collapsed(shape, 0b1000), MapArguments::filled(2, MapArgument::tensor())},
        statistics);
  }
  const Dims each = collapsed(x.shape(), ~0b11U);
  return norm.apply(x, statistics[0].reshape(each), statistics[1].reshape(each),
                    std::max<int64_t>(size, 1));
}

}  // namespace numweft::nn
