#pragma once

// The table of operators, and what they share. Each file of this folder has the rows of one
// subject.

#include <algorithm>
#include <cmath>
#include <span>

#include "base/errors.h"
#include "numweft/elementwise.h"
#include "numweft/indexing.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "numweft/products.h"
#include "numweft/reductions.h"
#include "onnx/context.h"
#include "ops/rule_helpers.h"

namespace numweft::onnx {

inline constexpr int64_t kOldestOpset = 11;
inline constexpr int64_t kNewestOpset = 29;

/// Null for an operator that we lack.
const Operator* find_operator(std::string_view type);

using Rows = std::span<const Operator>;
Rows attention_operators();
Rows control_operators();
Rows convolution_operators();
Rows elementwise_operators();
Rows indexing_operators();
Rows norm_operators();
Rows product_operators();
Rows quantization_operators();
Rows random_operators();
Rows recurrent_operators();
Rows reduction_operators();
Rows sampling_operators();
Rows shape_operators();
Rows signal_operators();

/// Makes an output of the model contiguous, and its own.
extern const Operator kModelOutput;

// The nodes that stand for patterns, and the positions of their inputs.
extern const Operator kFusedAttention;
extern const Operator kFusedGelu;
extern const Operator kFusedGroupNorm;
extern const Operator kFusedLayerNorm;
extern const Operator kFusedRmsNorm;
enum NormInput : uint8_t { kNormEps = 1, kNormWeight, kNormBias };
enum AttentionInput : uint8_t {
  kQueries,
  /// They are transposed.
  kKeys,
  kValues,
  kQueryFactor,
  kKeyFactor,
  kScoreFactor,
  kScoreDivisor,
  kAddedMask,
  kSeenMask,
  kHiddenMask,
  kMaskFill,
};

/// Sizes and steps in attributes may be no larger, so that arithmetic on them cannot overflow.
inline constexpr int64_t kLargestSetting = 1 << 30;

/// Throws a ValueError with this message unless `holds`.
void require(bool holds, const char* message);
/// `number`, which must be from `least` to `kLargestSetting`.
int64_t bounded(std::string_view name, int64_t number, int64_t least);
/// The position of an axis, which may be negative.
int axis_of(const Tensor& x, int64_t axis);
int64_t extent(const Tensor& x, int64_t axis);
/// The product of the sizes from axis `first` up to, but without, axis `last`.
int64_t extents(const Tensor& x, int first, int last);
Dims axes_from(int first, int last);
Tensor sliced(const Tensor& x, int64_t axis, std::optional<int64_t> start,
              std::optional<int64_t> stop, int64_t step = 1);
/// `x` with zeros, or `fill`, before and after it along one axis.
Tensor padded(const Tensor& x, int64_t axis, int64_t before, int64_t after, Scalar fill = 0);
/// A vector as an array of `rank` axes that runs along `axis`.
Tensor along(const Tensor& vector, int axis, int rank);
/// 0 to `count - 1` as int64, on the node's device.
Tensor iota(const Context& c, int64_t count);

/// The axes that a reduction folds.
Axes reduced_axes(const Context& c);

/// How the windows of a convolution or a pool lie over the spatial axes.
struct Windows {
  /// `kernel` has a size for each axis of `sizes`.
  Windows(const Context& c, const Dims& sizes, const Dims& kernel);

  int rank() const { return taps.size(); }
  int64_t reach(int d) const { return (taps[d] - 1) * dilations[d] + 1; }
  /// `x` with the padding of its last axes filled in.
  Tensor pad(const Tensor& x, Scalar fill) const;
  /// A view of the padded array as [..., outputs..., taps...].
  Tensor patches(const Tensor& x, Scalar fill) const;

  Dims taps;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims after;
  /// How far a last window hangs over the padding, with `ceil_mode`.
  Dims overhang;
  Dims outputs;
};

}  // namespace numweft::onnx
