#include <algorithm>

#include "nn/conv_operation.h"
#include "nn/epilogue.h"
#include "nn/sizes.h"
#include "numweft/manipulation.h"
#include "ops/rule_helpers.h"
#include "primitives/matmul.h"

namespace numweft::nn {
namespace {

/// A call, checked, in the form that the operation takes. One dimension becomes two, with a height
/// of 1.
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
    const auto grouped = [&](const Tensor& whole, Dims shape, const Dims& extent) {
      shape.append({{rank == 2 ? extent[0] : 1, extent.back()}});
      return converted(whole, dtype).reshape(shape);
    };
    inputs_ = {grouped(x, {has_batch_ ? x.shape()[0] : 1, groups, channels / groups}, size),
               grouped(weight, {groups, filters[0] / groups, filters[1]}, taps)};
    bias_shape_ = {groups, is_transposed ? filters[1] : filters[0] / groups, 1, 1};
    apply_ = is_transposed ? apply_transposed_conv : apply_conv;
  }

  Dims numbers(std::string_view role, const Sizes& given, int64_t least) const {
    return spatial(name_, role, given, rank_, least);
  }
  void set_axis(int d, const ConvAxis& axis) { axes_[d + 2 - rank_] = axis; }

  Tensor run(const std::optional<Tensor>& bias, const std::string& activation) {
    const int64_t channels = bias_shape_[0] * bias_shape_[1];
    DType result = inputs_[0].dtype();
    if (bias) {
      if (bias->shape() != Dims{channels})
        fail<ValueError>("{}: a bias of shape {} does not fit {} output channels", name_,
                         bias->shape(), channels);
      result = real_float_for(name_, promote(name_, result, bias->dtype()));
      inputs_.push_back(bias->reshape(bias_shape_));
    }
    const DType sums = accumulator_dtype(result);
    for (int i = 0; i < 2 && sums != accumulator_dtype(inputs_[i].dtype()); ++i)
      inputs_[i] = converted(inputs_[i], result);
    const Tensor y = apply_(
        name_, inputs_,
        {axes_, result,
         layer_epilogue(name_, sums, activation, bias.has_value(), std::span(inputs_).subspan(2))});
    Dims shape = with_batch(channels, y.shape().slice(5 - rank_, 5));
    return y.reshape(has_batch_ ? with_batch(y.shape()[0], shape) : shape);
  }

  Dims size;
  Dims taps;

 private:
  std::string_view name_;
  int rank_;
  bool has_batch_;
  Tensors inputs_;
  Dims bias_shape_;
  std::array<ConvAxis, 2> axes_{{{1, 1, 1, 0}}};
  Tensor (*apply_)(std::string_view, const Tensors&, const ConvAttributes&);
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
    layer.set_axis(d, {(size + added - reach) / stride[d] + 1, stride[d], dilation[d], added / 2});
  }
  return layer.run(bias, options.activation);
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
    layer.set_axis(d, {size, stride[d], dilation[d], padding[d]});
  }
  return layer.run(bias, options.activation);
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
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose1d", 1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                        const ConvTransposeOptions& options) {
  return convolve_transposed("conv_transpose2d", 2, x, weight, bias, options);
}

}  // namespace numweft::nn
