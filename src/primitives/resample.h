#pragma once

// The primitive behind pooling, resizing and their gradients. Each element of the result comes from
// a box of the source, its *window*. A gradient is the same with windows that lead the other way,
// so nothing is scattered.

#include <optional>
#include <vector>

#include "core/storage.h"

namespace numweft {

enum class ResampleKind : uint8_t {
  /// The sum of the taps, each times the product of its weights along the axes.
  kWeighted,
  /// The sum of the taps, divided by the product of one weight of each axis.
  kAverage,
  /// The first of the largest taps, or the last NaN. An empty window gives the lowest value. It may
  /// store the code of the chosen position as a choice, or all ones if the window is empty.
  kMaximum,
  /// The tap that the choice at the result's position names. This is the tangent of `kMaximum`.
  kPick,
  /// The sum of the taps whose choices name the result's position. This is its gradient.
  kSpread,
};

/// The windows along one spatial axis.
struct ResampleAxis {
  /// The columns of `windows`. A window's weights lie side by side.
  enum Column : uint8_t { kFirst, kCount, kFirstWeight, kColumns = 4 };

  /// A row of int32 for each position of the result. Even an empty window starts within the source,
  /// and has a weight.
  Tensor windows;
  /// A vector of the source's compute dtype, for the kinds that have weights.
  std::optional<Tensor> weights;
  /// The largest count, and the distance between a window's taps.
  int64_t taps;
  int64_t step;
  /// The code of a position has this many low bits of each coordinate, the last axis lowest. That
  /// tells apart the taps of any one window.
  int code_bits;
};

struct ResampleTask {
  ResampleKind kind;
  /// Arrays of [batch, channels, positions...], with one real dtype and any strides.
  Tensor source;
  Tensor result;
  /// It has the shape of the source for `kSpread`, and otherwise that of the result. Where the host
  /// reads the memory directly, its integers are as wide as the compute dtype.
  std::optional<Tensor> choices;
  /// One to three.
  std::vector<ResampleAxis> axes;

  /// How far the bits of axis `d` are shifted in a code.
  int code_shift(size_t d) const {
    int shift = 0;
    while (++d < axes.size()) shift += axes[d].code_bits;
    return shift;
  }
};

}  // namespace numweft
