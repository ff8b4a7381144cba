#pragma once

// The primitive behind convolutions and their gradients. A convolution relates three arrays:
//
//   outputs[n, g, k, o] = sum over c and t of images[n, g, c, i] * filters[k, g, c, t],
//   where i = o * stride + t * dilation - padding, along each of three axes.
//
// Each gradient sums the same products over other indices, so a task computes any one of the three
// arrays from the other two.

#include <array>
#include <optional>

#include "core/backend.h"
#include "ir/formula.h"
#include "primitives/access.h"
#include "primitives/matmul.h"

namespace numweft {

enum class ConvRole : uint8_t { kImages, kFilters, kOutputs };

/// Along an axis, tap `t` of output `o` meets element `o * stride + t * dilation - padding` of the
/// image. Outside its `size` elements, the image is zero.
struct ConvAxis {
  int64_t size = 1;
  int64_t taps = 1;
  int64_t outputs = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  /// Whether each output meets just the element at its own position.
  bool is_pointwise() const {
    return taps == 1 && padding == 0 && size == outputs && (stride == 1 || size == 1);
  }
  friend bool operator==(const ConvAxis&, const ConvAxis&) = default;
};

/// A convolution of fewer dimensions has leading axes of one element.
inline constexpr int kConvAxes = 3;
using ConvAxes = std::array<ConvAxis, kConvAxes>;

// The dimensions of each of a task's arrays. The outer one counts images, or a group's filters.
inline constexpr int kOuterDim = 0;
inline constexpr int kGroupDim = 1;
inline constexpr int kChannelDim = 2;
inline constexpr int kFirstAxisDim = 3;
inline constexpr int kConvRank = kFirstAxisDim + kConvAxes;

/// One axis of the outputs, or of the images' gradient, as a stride-1 loop over a source array.
/// The elements of the gradient that lie a stride apart meet the same taps. Each such *phase* is an
/// ordinary convolution with those taps alone, which wastes no work on zeros.
///
/// Element `place * phases + p` of the result is a sum over `j` below `phase(p).taps`, of element
/// `place * stride + phase(p).start + j * dilation` of the source, times tap
/// `phase(p).first_tap + j * tap_step` of the filter.
struct Sweep {
  struct Phase {
    int64_t taps;
    int64_t first_tap;
    int64_t start;
  };

  Sweep(const ConvAxis& given, bool is_transposed);

  Phase phase(int64_t p) const;
  /// The places of the longest phase.
  int64_t places() const { return ceil_div(length, phases); }

  ConvAxis axis;
  int64_t length;
  int64_t source_length;
  int64_t phases;
  int64_t stride;
  int64_t dilation;
  int64_t tap_step;
};

/// No size is 0. The arrays may have any strides, and the two that are read have one real floating
/// dtype. The result has that dtype or the accumulator's, or is a 16-bit float for a float32 one.
struct ConvTask {
  ConvRole computes;
  int64_t batch;
  int64_t groups;
  /// The channels of the images, and of the outputs, in one group.
  int64_t channels;
  int64_t filter_count;
  ConvAxes axes;
  Access images;
  Access filters;
  Access outputs;
  /// Takes a sum and, if there is one, an element of the bias. The filters' gradient has none.
  const ir::Formula* epilogue = nullptr;
  /// It has strides over the result's shape, and varies only with group and channel.
  std::optional<Access> bias{};
  /// If it is given, a kernel for the outputs may set it to an array of [3, channels, shares]: the
  /// count, the mean and the standard deviation of each share of a channel's results.
  std::optional<Tensor>* shares_of_moments = nullptr;
  Precision precision = Precision::kFull;

  Dims shape_of(ConvRole role) const;
  const Access& array(ConvRole role) const;
  Access& array(ConvRole role);
  const Access& result() const { return array(computes); }
  Dims result_shape() const { return shape_of(computes); }

  bool is_transposed() const { return computes == ConvRole::kImages; }
  /// The array that filters, or the outputs' cotangent, slide over.
  ConvRole source_role() const { return is_transposed() ? ConvRole::kOutputs : ConvRole::kImages; }
  const Access& source() const { return array(source_role()); }
  int64_t source_channels() const { return is_transposed() ? filter_count : channels; }
  int64_t result_channels() const { return is_transposed() ? channels : filter_count; }
  Sweep sweep(int d) const { return {axes[d], is_transposed()}; }

  /// The same task, storing its bare sums in `sums`.
  ConvTask summing_into(const Access& sums) const;

  /// The axes before this one have one element in every array. It is at most the last.
  int first_axis() const { return axes[0] != ConvAxis{} ? 0 : axes[1] != ConvAxis{} ? 1 : 2; }
  DType dtype() const { return source().dtype; }
  DType accumulator() const { return compute_dtype(dtype()); }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  /// The outputs' positions, over the whole batch.
  int64_t output_pixels() const {
    return batch * axes[0].outputs * axes[1].outputs * axes[2].outputs;
  }
  bool is_pointwise() const {
    return axes[0].is_pointwise() && axes[1].is_pointwise() && axes[2].is_pointwise();
  }
  /// Whether neighbouring channels of this array lie closer in memory than neighbouring pixels.
  bool is_channels_last(ConvRole role) const;
};

/// The dense strides of one of a task's arrays, with its groups and channels last.
Dims channels_last_strides(const Dims& shape);

/// The stride that leads through all of the dimensions `dims` of an array in row-major order, if
/// there is one.
std::optional<int64_t> even_step(const Dims& shape, const Dims& strides, const Dims& dims);

/// Runs the task if it is a matrix product of its arrays as they lie, and says whether it did.
bool convolve_as_product(Backend& backend, const ConvTask& task);

}  // namespace numweft
