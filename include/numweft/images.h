#pragma once

// Layers over [batch, channels, height, width], or without the height for those in one dimension.
// The batch may be left out, except for `interpolate`. Their arguments mean what PyTorch's do.

#include <optional>
#include <string>
#include <vector>

#include "numweft/tensor.h"

namespace numweft::nn {

/// A number for each spatial axis, or one for all of them.
struct Sizes : Dims {
  Sizes(int64_t all) : Dims{all} {}
  Sizes(std::initializer_list<int64_t> each) : Dims(each) {}
  Sizes(const Dims& each) : Dims(each) {}
};

struct ConvOptions {
  Sizes stride = 1;
  /// Zeros at both ends.
  Sizes padding = 0;
  Sizes dilation = 1;
  int64_t groups = 1;
  /// As `linear` takes it. It runs in the convolution's own kernel, with the bias.
  std::string activation{};
  /// In place of `padding`, pads so that the result's size is the input's divided by the stride,
  /// rounded up.
  bool same_padding = false;
  /// As `matmul` takes it.
  std::string precision = "full";
};

// The weight is [out, in / groups, taps...].
NUMWEFT_API Tensor conv1d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {}, const ConvOptions& options = {});
NUMWEFT_API Tensor conv2d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {}, const ConvOptions& options = {});
NUMWEFT_API Tensor conv3d(const Tensor& x, const Tensor& weight,
                          const std::optional<Tensor>& bias = {}, const ConvOptions& options = {});

struct ConvTransposeOptions {
  Sizes stride = 1;
  /// Taken off both ends of the result.
  Sizes padding = 0;
  /// Extra size that is added at the far end of the result.
  Sizes output_padding = 0;
  int64_t groups = 1;
  Sizes dilation = 1;
  std::string activation{};
  /// As `matmul` takes it.
  std::string precision = "full";
};

// The weight is [in, out / groups, taps...].
NUMWEFT_API Tensor conv_transpose1d(const Tensor& x, const Tensor& weight,
                                    const std::optional<Tensor>& bias = {},
                                    const ConvTransposeOptions& options = {});
NUMWEFT_API Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                                    const std::optional<Tensor>& bias = {},
                                    const ConvTransposeOptions& options = {});
NUMWEFT_API Tensor conv_transpose3d(const Tensor& x, const Tensor& weight,
                                    const std::optional<Tensor>& bias = {},
                                    const ConvTransposeOptions& options = {});

struct MaxPoolOptions {
  /// Unset, it is the kernel's size.
  std::optional<Sizes> stride{};
  Sizes padding = 0;
  Sizes dilation = 1;
  /// Whether a last window may hang over the end.
  bool ceil_mode = false;
};

/// The maximum propagates NaN. Among equal elements, the gradient goes to the first.
NUMWEFT_API Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size,
                              const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  std::optional<Sizes> stride{};
  Sizes padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<int64_t> divisor_override{};
};

NUMWEFT_API Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size,
                              const AvgPoolOptions& options = {});

// Like `max_pool2d` and `avg_pool2d`, in one dimension and in three.
NUMWEFT_API Tensor max_pool1d(const Tensor& x, const Sizes& kernel_size,
                              const MaxPoolOptions& options = {});
NUMWEFT_API Tensor max_pool3d(const Tensor& x, const Sizes& kernel_size,
                              const MaxPoolOptions& options = {});
NUMWEFT_API Tensor avg_pool1d(const Tensor& x, const Sizes& kernel_size,
                              const AvgPoolOptions& options = {});
NUMWEFT_API Tensor avg_pool3d(const Tensor& x, const Sizes& kernel_size,
                              const AvgPoolOptions& options = {});

// Output `i` of `n` pools the inputs from floor(i * size / n) up to ceil((i + 1) * size / n).
NUMWEFT_API Tensor adaptive_max_pool1d(const Tensor& x, const Sizes& output_size);
NUMWEFT_API Tensor adaptive_max_pool2d(const Tensor& x, const Sizes& output_size);
NUMWEFT_API Tensor adaptive_max_pool3d(const Tensor& x, const Sizes& output_size);
NUMWEFT_API Tensor adaptive_avg_pool1d(const Tensor& x, const Sizes& output_size);
NUMWEFT_API Tensor adaptive_avg_pool2d(const Tensor& x, const Sizes& output_size);
NUMWEFT_API Tensor adaptive_avg_pool3d(const Tensor& x, const Sizes& output_size);

struct InterpolateOptions {
  /// One of these two is given.
  std::optional<Sizes> size{};
  std::vector<double> scale_factor{};
  /// "nearest", "nearest-exact", "linear", "bilinear", "trilinear" or "bicubic".
  std::string mode = "nearest";
  bool align_corners = false;
};

/// Resamples every axis after the second.
NUMWEFT_API Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

struct GridSampleOptions {
  /// "bilinear", "nearest" or, in two dimensions, "bicubic".
  std::string mode = "bilinear";
  /// What lies outside the image: "zeros", "border" or "reflection".
  std::string padding_mode = "zeros";
  /// Whether -1 and 1 are the centres of the corner elements, and not their outer edges.
  bool align_corners = false;
};

/// Samples `x`, of [batch, channels, height, width], at the points of `grid`, of [batch, rows,
/// columns, 2]. A point is (x, y), each from -1 to 1. Volumes have one more axis, and points of (x,
/// y, z).
NUMWEFT_API Tensor grid_sample(const Tensor& x, const Tensor& grid,
                               const GridSampleOptions& options = {});

/// From [..., channels * r * r, height, width] to [..., channels, height * r, width * r].
NUMWEFT_API Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor);

}  // namespace numweft::nn
