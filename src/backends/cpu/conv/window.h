#pragma once

// A thread computes a *box* of a convolution at a time. It first copies what the box reads into a
// *window* that stays in its cache: padded with zeros, in the accumulator's dtype, and in the
// layout that the microkernel wants. So the kernels have no edges, and arrays may lie in any way.

#include <optional>
#include <vector>

#include "backends/cpu/conv/transfer_kernels.h"
#include "backends/cpu/runtime/memory.h"
#include "primitives/conv.h"

namespace numweft::cpu {

/// What runs along the lanes of a vector.
enum class Lanes : uint8_t {
  /// The channels of one group of the outputs, or of the images' gradient.
  kChannels,
  /// The channels of several groups, which each have as many filters as channels.
  kGroups,
  /// Neighbouring positions along the last axis.
  kPixels,
};

/// A range along each dimension of a task's array. Along the axes, it counts places.
struct Box {
  Dims first;
  Dims shape;

  /// Box `index` of those of `size` that cover `whole`, in row-major order.
  static Box numbered(int64_t index, const Dims& whole, const Dims& size);
  static int64_t count(const Dims& whole, const Dims& size);
  int64_t pixels() const {
    return shape[kOuterDim] * element_count(shape.slice(kFirstAxisDim, kConvRank));
  }
};

/// Halves the images of a box, or else its first axis that is longer than 1.
void halve_pixels(Dims& size);

/// The array, from the box's first element on.
Access from_corner(Access array, const Box& box);

/// Scratch memory that grows as it is asked for more.
class Buffer {
 public:
  /// An array with these strides. Reading a few vectors past its `elements` is safe.
  Access hold(int64_t elements, DType dtype, const Dims& strides);

 private:
  std::optional<Scratch> scratch_;
  int64_t bytes_ = 0;
};

class Window {
 public:
  /// Along an axis, tap `t` of place `p` reads element `p * stride + t * dilation + start`.
  struct Axis {
    int64_t length;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t start = 0;

    /// The elements that a window has for so many places.
    int64_t extent(int64_t places) const {
      if (taps == 0) return 0;
      return std::min(taps * places, (places - 1) * stride + (taps - 1) * dilation + 1);
    }
  };
  using Axes = std::array<Axis, kConvAxes>;

  /// A channels-first window has adjacent places along the last axis, and pads its lines with zeros
  /// to a multiple of `line_unit`.
  Window(DType dtype, bool is_channels_last, int64_t line_unit = 1)
      : dtype_(dtype), is_channels_last_(is_channels_last), line_unit_(line_unit) {}

  void load(const Access& array, const Box& box, const Axes& axes);

  /// For `PairKernel`: each element becomes a pair, with its neighbour along the dimension.
  void pair_along(int dimension);

  /// The address of an element of the first place's first tap.
  const std::byte* at(int64_t group, int64_t channel = 0) const {
    return held_.address() +
           (group * strides[kGroupDim] + channel * strides[kChannelDim]) * itemsize(dtype_);
  }

  /// Over the dimensions of the box, and over the taps.
  Dims strides;
  Dims tap_strides;

 private:
  /// Elements of the array that are evenly spaced along an axis, and neighbours in the window.
  struct Run {
    int64_t to;
    int64_t count;
    int64_t from;
  };

  void clear_other_lines(const Dims& extents, const std::vector<Run>& runs) const;

  DType dtype_;
  bool is_channels_last_;
  int64_t line_unit_;
  Transfer transfer_;
  Buffer buffer_;
  Buffer pairs_;
  Access held_{};
  int64_t elements_ = 0;
  /// Where the last load put its elements. If the next one puts them there too, the zeros remain.
  std::vector<int64_t> footprint_;
};

/// The axes with which a window holds one phase of a task's source.
Window::Axes window_axes(const ConvTask& task, const Dims& phase);

/// Null unless the task should multiply pairs of bfloat16.
inline PairKernel pair_kernel_for(const ConvTask& task, Lanes lanes) {
  const bool suits = task.dtype() == bfloat16 && lanes == Lanes::kChannels &&
                     (task.computes == ConvRole::kFilters ? task.axes[2].outputs > 1
                                                          : task.source_channels() % 2 == 0);
  return suits ? pair_kernel() : nullptr;
}

/// The outputs, or the images' gradient.
void slide_filters(const ConvTask& task, Lanes lanes);
/// The same with no windows, for some depthwise tasks. Says whether this was one.
bool slide_depthwise(const ConvTask& task);
/// The filters' gradient.
void sum_filters(const ConvTask& task, Lanes lanes);

/// A box has enough groups for long runs of a channels-last image. Of a channels-first one it has
/// fewer, and so longer runs of pixels.
inline int64_t groups_of_a_box(const ConvTask& task, Lanes lanes) {
  const int64_t channels = lanes == Lanes::kPixels                     ? 4
                           : task.is_channels_last(task.source_role()) ? 128
                                                                       : 32;
  return ceil_div(channels, std::max(task.channels, task.filter_count));
}

/// How many vectors of `channels` a tile has, so that the last tile is not nearly empty.
inline int panel_vectors(int64_t channels, const TileKernels& kernels) {
  const int64_t vectors = ceil_div(channels, kernels.lanes);
  return static_cast<int>(ceil_div(vectors, ceil_div(vectors, kernels.widest)));
}

}  // namespace numweft::cpu
