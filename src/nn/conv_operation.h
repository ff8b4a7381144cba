#pragma once

// The basic operation behind every convolution and both of its gradients. Images and outputs are
// [batch, channels, positions...], and filters are [filters, channels of a group, taps...]. A call
// computes one of the three, and its first two inputs are the others, in the order of `ConvRole`.

#include <array>

#include "core/apply.h"
#include "ir/formula.h"
#include "primitives/conv.h"

namespace numweft::nn {

struct ConvAttributes {
  ConvRole computes;
  int64_t groups;
  ConvAxes axes;
  DType out_dtype;
  /// It may take a bias, which is a third input with an element for each channel of the result.
  const ir::Formula* epilogue = nullptr;
  /// For each role, whether that array is channels-last. A gradient is laid out like its array. The
  /// operation's own result is contiguous, so a channels-last one has its channels as its last
  /// axis.
  std::array<bool, 3> channels_last{};
  Precision precision = Precision::kFull;

  friend bool operator==(const ConvAttributes&, const ConvAttributes&) = default;
};

/// It takes inputs and results of any strides. It is fastest if the channels of each, the filters
/// included, are adjacent in memory.
extern const Operation kConv;

/// The axis of channels of an operand of `kConv`, or -1 for the bias. Axis 0 counts images or
/// filters, and the rest are positions.
inline int conv_input_channel_axis(int input) { return input < 2 ? 1 : -1; }
inline int conv_result_channel_axis(const ConvAttributes& conv, int ndim) {
  return conv.channels_last[static_cast<size_t>(conv.computes)] ? ndim - 1 : 1;
}

/// What evaluating `kConv` asks of the back end.
ConvTask conv_task(std::span<const Tensor> inputs, const ConvAttributes& conv,
                   const Tensor& result);

/// The first two inputs have one real floating dtype. The result has its channels as axis 1.
Tensor apply_conv(std::string_view name, const Tensors& inputs, const ConvAttributes& attributes);

}  // namespace numweft::nn
