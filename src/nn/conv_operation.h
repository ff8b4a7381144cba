#pragma once

// The basic operation behind every convolution. Its arrays are cut into groups: images are [batch,
// groups, channels, height, width], and filters [groups, filters, channels, taps, taps].

#include <array>

#include "core/apply.h"
#include "ir/formula.h"

namespace numweft::nn {

/// As Patches::Axis has them. The padding may be negative.
struct ConvAxis {
  int64_t outputs;
  int64_t stride;
  int64_t dilation;
  int64_t padding;

  friend bool operator==(const ConvAxis&, const ConvAxis&) = default;
};

struct ConvAttributes {
  std::array<ConvAxis, 2> axes;
  DType out_dtype;
  /// It may take a bias, which is a third input, of [groups, filters, 1, 1].
  const ir::Formula* epilogue = nullptr;
  /// Makes the result [groups, filters, batch, ...], so that all images are one product. It then
  /// has no epilogue.
  bool filters_first = false;

  friend bool operator==(const ConvAttributes&, const ConvAttributes&) = default;
};

/// The images and the filters have one real floating dtype.
Tensor apply_conv(std::string_view name, const Tensors& inputs, const ConvAttributes& attributes);

/// The transpose of the convolution with these strides, dilations and padding, as a function of its
/// images. `outputs` are the sizes of those.
Tensor apply_transposed_conv(std::string_view name, const Tensors& inputs,
                             const ConvAttributes& attributes);

}  // namespace numweft::nn
