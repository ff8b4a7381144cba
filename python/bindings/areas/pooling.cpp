#include "define.h"

namespace numweft::python {
namespace {

template <auto kPool>
void define_max_pool(nb::module_& scope, const char* name) {
  define(
      scope, name,
      [](const Tensor& x, const Dims& kernel_size, const MaybeDims& stride, const Dims& padding,
         const Dims& dilation,
         bool ceil_mode) { return kPool(x, kernel_size, {stride, padding, dilation, ceil_mode}); },
      "x"_a, "kernel_size"_a, optional("stride"), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false, "The largest element of each window.");
}

template <auto kPool>
void define_avg_pool(nb::module_& scope, const char* name) {
  define(
      scope, name,
      [](const Tensor& x, const Dims& kernel_size, const MaybeDims& stride, const Dims& padding,
         bool ceil_mode, bool count_include_pad, MaybeInteger divisor) {
        return kPool(x, kernel_size, {stride, padding, ceil_mode, count_include_pad, divisor});
      },
      "x"_a, "kernel_size"_a, optional("stride"), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, optional("divisor_override"), "The mean of each window.");
}

template <auto kPool>
void define_adaptive_pool(nb::module_& scope, const char* name, const char* summary) {
  define(
      scope, name, [](const Tensor& x, const Dims& output_size) { return kPool(x, output_size); },
      "x"_a, "output_size"_a, summary);
}

}  // namespace

void bind_pooling(nb::module_& module) {
  nb::module_ scope = area(module, "nn");
  define_max_pool<nn::max_pool1d>(scope, "max_pool1d");
  define_max_pool<nn::max_pool2d>(scope, "max_pool2d");
  define_max_pool<nn::max_pool3d>(scope, "max_pool3d");
  define_avg_pool<nn::avg_pool1d>(scope, "avg_pool1d");
  define_avg_pool<nn::avg_pool2d>(scope, "avg_pool2d");
  define_avg_pool<nn::avg_pool3d>(scope, "avg_pool3d");
  constexpr const char* kLargest = "The largest element of each of `output_size` even windows.";
  define_adaptive_pool<nn::adaptive_max_pool1d>(scope, "adaptive_max_pool1d", kLargest);
  define_adaptive_pool<nn::adaptive_max_pool2d>(scope, "adaptive_max_pool2d", kLargest);
  define_adaptive_pool<nn::adaptive_max_pool3d>(scope, "adaptive_max_pool3d", kLargest);
  constexpr const char* kMean = "The mean of each of `output_size` even windows.";
  define_adaptive_pool<nn::adaptive_avg_pool1d>(scope, "adaptive_avg_pool1d", kMean);
  define_adaptive_pool<nn::adaptive_avg_pool2d>(scope, "adaptive_avg_pool2d", kMean);
  define_adaptive_pool<nn::adaptive_avg_pool3d>(scope, "adaptive_avg_pool3d", kMean);
  define(
      scope, "grid_sample",
      [](const Tensor& x, const Tensor& grid, const std::string& mode,
         const std::string& padding_mode, MaybeBool align_corners) {
        return nn::grid_sample(x, grid, {mode, padding_mode, align_corners.value_or(false)});
      },
      "x"_a, "grid"_a, "mode"_a = "bilinear", "padding_mode"_a = "zeros", optional("align_corners"),
      "Samples images or volumes at given points.");
}

}  // namespace numweft::python
