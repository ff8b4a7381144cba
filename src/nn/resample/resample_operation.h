#pragma once

// The basic operation behind pooling, resizing and all their derivatives.

#include "core/apply.h"
#include "nn/resample/windows.h"

namespace numweft::nn {

enum class Resampling : uint8_t { kAverage, kMaximum, kInterpolation, kNearest };

/// The inputs are the source, then the choices of a maximum if this is its derivative, then each
/// axis's windows, with its weights if the kind has any. Arrays are [batch, channels,
/// positions...].
struct ResampleAttributes {
  Resampling resampling;
  std::vector<AxisRule> rules;
  /// The operation's own results are contiguous, so these have their channels as their last axis.
  bool channels_last;
  /// Whether it leads from the rules' outputs to their inputs, as a gradient does.
  bool is_transposed = false;
  /// Whether a maximum reads its choices, or has them as a second result.
  bool takes_choices = false;
  bool gives_choices = false;
  /// The largest count among each axis's windows.
  Dims taps{};

  friend bool operator==(const ResampleAttributes&, const ResampleAttributes&) = default;
};

/// It takes inputs and results of any strides.
extern const Operation kResample;

/// For one to three rules, and an `x` with a real dtype, which must be floating unless elements are
/// only chosen. The result is channels-last if `x` is.
Tensor resampled(std::string_view name, const Tensor& x, Resampling resampling,
                 const std::vector<AxisRule>& rules);

}  // namespace numweft::nn
