#include <algorithm>

#include "nn/conv_operation.h"
#include "nn/epilogue.h"
#include "nn/sizes.h"
#include "numweft/manipulation.h"
#include "ops/matmul/matmul_names.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

/// Whether the channels of `x`, its axis 1, are adjacent in memory and its positions are not.
bool lies_channels_last(const Tensor& x) {
  return x.shape()[1] > 1 && x.strides()[1] == 1 && element_count(x.shape().slice(2, x.ndim())) > 1;
}

/// A call, checked, in the form that the operation takes.
class Layer {
 public:
  Layer(std::string_view name, int rank, bool is_transposed, const Tensor& x, const Tensor& weight,
        int64_t groups)
      : name_(name), rank_(rank), has_batch_(x.ndim() == rank + 2) {
    if ((!has_batch_ && x.ndim() != rank + 1) || weight.ndim() != rank + 2)
      fail<ValueError>(
          "{}: takes x of {} or {} dimensions and a weight of {}, not shapes {} and {}", name,
          rank + 1, rank + 2, rank + 2, x.shape(), weight.shape());
    const int64_t channels = x.shape()[x.ndim() - rank - 1];
    const Dims& filters = weight.shape();
    if (groups < 1 || filters[0] % groups != 0 || channels % groups != 0 ||
        (is_transposed ? filters[0] != channels : filters[1] != channels / groups)) {
      fail<ValueError>(
          "{}: x has {} channels, which with groups={} does not fit a weight of shape {}; that is "
          "{}",
          name, channels, groups, filters,
          is_transposed ? "[in, out / groups, taps...]" : "[out, in / groups, taps...]");
    }
    size = x.shape().slice(x.ndim() - rank, x.ndim());
    taps = filters.slice(2, rank + 2);
    if (element_count(taps) == 0)
      fail<ValueError>("{}: a weight of shape {} has no taps", name, filters);
    const DType dtype = real_float_for(name, promote(name, x.dtype(), weight.dtype()));
    const Tensor images = has_batch_ ? x : expand_dims(x, 0);
    const bool is_last = lies_channels_last(images);
    attributes_ = {
        is_transposed ? ConvRole::kImages : ConvRole::kOutputs, groups, {}, dtype, nullptr,
        {is_last, lies_channels_last(weight), is_last}};
    inputs_ = {converted(images, dtype), converted(weight, dtype)};
    if (is_transposed) std::swap(inputs_[0], inputs_[1]);
    result_channels_ = is_transposed ? groups * filters[1] : filters[0];
  }

  Dims numbers(std::string_view role, const Sizes& given, int64_t least) const {
    return spatial(name_, role, given, rank_, least);
  }
  void set_axis(int d, ConvAxis axis) {
    if (axis.taps == 1) axis.dilation = 1;
    if (axis.outputs == 1) axis.stride = 1;
    attributes_.axes[d + kConvAxes - rank_] = axis;
  }

  Tensor run(const std::optional<Tensor>& bias, const std::string& activation,
             const std::string& precision) {
    attributes_.precision = parse_precision(name_, precision);
    DType& result = attributes_.out_dtype;
    if (bias) {
      if (bias->shape() != Dims{result_channels_})
        fail<ValueError>("{}: a bias of shape {} does not fit {} output channels", name_,
                         bias->shape(), result_channels_);
      result = real_float_for(name_, promote(name_, result, bias->dtype()));
      inputs_.push_back(*bias);
    }
    const DType sums = compute_dtype(result);
    for (int i = 0; i < 2 && sums != compute_dtype(inputs_[i].dtype()); ++i)
      inputs_[i] = converted(inputs_[i], result);
    attributes_.epilogue =
        layer_epilogue(name_, sums, activation, bias.has_value(), std::span(inputs_).subspan(2));
    const Tensor y = apply_conv(name_, inputs_, attributes_);
    return has_batch_ ? y : y[0];
  }

  Dims size;
  Dims taps;

 private:
  std::string_view name_;
  int rank_;
  bool has_batch_;
  Tensors inputs_;
  int64_t result_channels_;
  ConvAttributes attributes_;
};

Tensor convolve(std::string_view name, int rank, const Tensor& x, const Tensor& weight,
                const std::optional<Tensor>& bias, const ConvOptions& options) {
  Layer layer(name, rank, false, x, weight, options.groups);
  const Dims stride = layer.numbers("stride", options.stride, 1);
  const Dims padding = layer.numbers("padding", options.padding, 0);
  const Dims dilation = layer.numbers("dilation", options.dilation, 1);
  for (int d = 0; d < rank; ++d) {
    const int64_t size = layer.size[d];
    const int64_t reach = (layer.taps[d] - 1) * dilation[d] + 1;
    const int64_t added =
        options.same_padding
            ? std::max<int64_t>((ceil_div(size, stride[d]) - 1) * stride[d] + reach - size, 0)
            : 2 * padding[d];
    if (size + added < reach)
      fail<ValueError>(
          "{}: the filter reaches over {} elements, but x of shape {} has {} with its padding",
          name, reach, x.shape(), size + added);
    layer.set_axis(d, {size, layer.taps[d], (size + added - reach) / stride[d] + 1, stride[d],
                       dilation[d], added / 2});
  }
  return layer.run(bias, options.activation, options.precision);
}

Tensor convolve_transposed(std::string_view name, int rank, const Tensor& x, const Tensor& weight,
                           const std::optional<Tensor>& bias, const ConvTransposeOptions& options) {
  Layer layer(name, rank, true, x, weight, options.groups);
  const Dims stride = layer.numbers("stride", options.stride, 1);
  const Dims padding = layer.numbers("padding", options.padding, 0);
  const Dims extra = layer.numbers("output_padding", options.output_padding, 0);
  const Dims dilation = layer.numbers("dilation", options.dilation, 1);
  for (int d = 0; d < rank; ++d) {
    if (extra[d] >= std::max(stride[d], dilation[d]))
      fail<ValueError>("{}: output_padding is {}, but must be below the stride or the dilation",
                       name, extra[d]);
    const int64_t size = (layer.size[d] - 1) * stride[d] + (layer.taps[d] - 1) * dilation[d] + 1 +
                         extra[d] - 2 * padding[d];
    if (size < 1)
      fail<ValueError>("{}: a padding of {} leaves nothing of the result for x of shape {}", name,
                       padding[d], x.shape());
    layer.set_axis(d, {size, layer.taps[d], layer.size[d], stride[d], dilation[d], padding[d]});
  }
  return layer.run(bias, options.activation, options.precision);
}

}  // namespace

Tensor conv1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return convolve("conv1d", 1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return convolve("conv2d", 2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const ConvOptions& options) {
  return convolve("conv3d", 3, x, weight, bias, options);
}
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose1d", 1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose2d", 2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose3d", 3, x, weight, bias, options);
}

}  // namespace numweft::nn
