// Max and average pooling, with sliding or adaptive windows, in one to three dimensions.

#include <algorithm>

#include "nn/resample/resample_operation.h"
#include "nn/sizes.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/rule_helpers.h"

namespace numweft::nn {
namespace {

using Rules = std::vector<AxisRule>;

/// The sizes of the spatial axes of `x`.
Dims spatial_shape(std::string_view name, const Tensor& x, int rank) {
  constexpr std::array kAxes{"length", "height, width", "depth, height, width"};
  if (x.ndim() != rank + 1 && x.ndim() != rank + 2)
    fail<ValueError>("{}: x has shape {}, but must be [batch, channels, {}] or lack the batch",
                     name, x.shape(), kAxes[rank - 1]);
  return x.shape().slice(x.ndim() - rank, x.ndim());
}

Rules sliding_rules(std::string_view name, const Tensor& x, int rank, const Sizes& kernel_size,
                    const MaxPoolOptions& options) {
  const Dims sizes = spatial_shape(name, x, rank);
  const Dims taps = spatial(name, "kernel_size", kernel_size, rank, 1);
  const Dims stride = spatial(name, "stride", options.stride.value_or(kernel_size), rank, 1);
  const Dims padding = spatial(name, "padding", options.padding, rank, 0);
  const Dims dilation = spatial(name, "dilation", options.dilation, rank, 1);
  Rules rules;
  for (int d = 0; d < rank; ++d) {
    if (padding[d] > taps[d] / 2)
      fail<ValueError>("{}: the padding {} is more than half of the kernel's size {}", name,
                       padding[d], taps[d]);
    const int64_t reach = (taps[d] - 1) * dilation[d] + 1;
    const int64_t room =
        sizes[d] + 2 * padding[d] - reach + (options.ceil_mode ? stride[d] - 1 : 0);
    if (room < 0 || sizes[d] == 0)
      fail<ValueError>(
          "{}: the window reaches over {} elements, more than x of shape {} has with its padding",
          name, reach, x.shape());
    int64_t outputs = room / stride[d] + 1;
    if (options.ceil_mode && (outputs - 1) * stride[d] >= sizes[d] + padding[d]) --outputs;
    rules.push_back({AxisRule::Method::kSliding, sizes[d], outputs, taps[d], stride[d], padding[d],
                     dilation[d]});
  }
  return rules;
}

Rules adaptive_rules(std::string_view name, const Tensor& x, int rank, const Sizes& output_size) {
  const Dims sizes = spatial_shape(name, x, rank);
  const Dims outputs = spatial(name, "output_size", output_size, rank, 1);
  if (element_count(sizes) == 0)
    fail<ValueError>("{}: x of shape {} has an empty spatial axis", name, x.shape());
  Rules rules;
  for (int d = 0; d < rank; ++d)
    rules.push_back({AxisRule::Method::kAdaptive, sizes[d], outputs[d]});
  return rules;
}

Tensor pool(std::string_view name, const Tensor& x, Resampling resampling, const Rules& rules) {
  const DType floating = real_float_for(name, x.dtype());
  const int rank = static_cast<int>(rules.size());
  if (x.ndim() == rank + 1) return squeeze(pool(name, expand_dims(x, 0), resampling, rules), 0);
  if (resampling == Resampling::kMaximum) {
    // Kernels compare no narrower integers.
    const bool is_narrow = !is_floating(x.dtype()) && itemsize(x.dtype()) < 4;
    if (!is_narrow) return resampled(name, x, resampling, rules);
    const Tensor wide = resampled(name, converted(x, int32), resampling, rules);
    return converted(maximum(wide, lowest_of(x.dtype() == bool_ ? uint8 : x.dtype())), x.dtype());
  }
  // One window over the whole image is a reduction, which has threads enough.
  const auto is_global = [](const AxisRule& rule) {
    return rule.outputs == 1 && rule.padding == 0 && rule.divisor == 0 &&
           rule.most_taps() == rule.inputs;
  };
  const Tensor values = converted(x, floating);
  return std::ranges::all_of(rules, is_global) ? values.mean(axes_in(((1U << rank) - 1) << 2), true)
                                               : resampled(name, values, resampling, rules);
}

Tensor max_pool(std::string_view name, int rank, const Tensor& x, const Sizes& kernel_size,
                const MaxPoolOptions& options) {
  return pool(name, x, Resampling::kMaximum, sliding_rules(name, x, rank, kernel_size, options));
}

Tensor avg_pool(std::string_view name, int rank, const Tensor& x, const Sizes& kernel_size,
                const AvgPoolOptions& options) {
  if (options.divisor_override == 0) fail<ValueError>("{}: divisor_override is 0", name);
  Rules rules = sliding_rules(name, x, rank, kernel_size,
                              {options.stride, options.padding, 1, options.ceil_mode});
  for (AxisRule& rule : rules) {
    rule.counts_padding = options.count_include_pad;
    if (options.divisor_override)
      rule.divisor = &rule == rules.data() ? *options.divisor_override : 1;
  }
  return pool(name, x, Resampling::kAverage, rules);
}

Tensor adaptive_pool(std::string_view name, int rank, Resampling resampling, const Tensor& x,
                     const Sizes& output_size) {
  return pool(name, x, resampling, adaptive_rules(name, x, rank, output_size));
}

}  // namespace

Tensor max_pool1d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, x, kernel_size, options);
}
Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, x, kernel_size, options);
}
Tensor max_pool3d(const Tensor& x, const Sizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool3d", 3, x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool1d", 1, x, kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool2d", 2, x, kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Sizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool3d", 3, x, kernel_size, options);
}

Tensor adaptive_max_pool1d(const Tensor& x, const Sizes& output_size) {
  return adaptive_pool("adaptive_max_pool1d", 1, Resampling::kMaximum, x, output_size);
}
Tensor adaptive_max_pool2d(const Tensor& x, const Sizes& output_size) {
  return adaptive_pool("adaptive_max_pool2d", 2, Resampling::kMaximum, x, output_size);
}
Tensor adaptive_max_pool3d(const Tensor& x, const Sizes& output_size) {
  return adaptive_pool("adaptive_max_pool3d", 3, Resampling::kMaximum, x, output_size);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Sizes& output_size) {
  return adaptive_pool("adaptive_avg_pool1d", 1, Resampling::kAverage, x, output_size);
}
Tensor adaptive_avg_pool2d(const Tensor& x, const Sizes& output_size) {
  return adaptive_pool("adaptive_avg_pool2d", 2, Resampling::kAverage, x, output_size);
}
Tensor adaptive_avg_pool3d(const Tensor& x, const Sizes& output_size) {
  return adaptive_pool("adaptive_avg_pool3d", 3, Resampling::kAverage, x, output_size);
}

}  // namespace numweft::nn
