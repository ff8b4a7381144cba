#pragma once

// Which inputs each output of a pooling or a resizing reads, along one axis. That depends on sizes
// alone, so the host tabulates it, and the tables are cached on the device.

#include "primitives/resample.h"

namespace numweft::nn {

struct AxisRule {
  enum class Method : uint8_t { kSliding, kAdaptive, kNearest, kLinear, kCubic };

  Method method;
  int64_t inputs;
  int64_t outputs;

  // For sliding windows.
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  /// What an average divides by. If it is 0, that is the number of taps, with or without those in
  /// the padding.
  int64_t divisor = 0;
  bool counts_padding = false;

  /// For resizing, output `i` lies at `(i + center) * ratio - center` among the inputs.
  double ratio = 1;
  double center = 0;

  /// The rule that leaves an axis as it is.
  static AxisRule identity(int64_t size) { return {Method::kSliding, size, size}; }
  /// A bound on the distance from a pooling window's first tap to its last, plus one.
  int64_t reach() const;
  /// A bound on the taps of a window.
  int64_t most_taps() const;
  int code_bits() const;

  friend bool operator==(const AxisRule&, const AxisRule&) = default;
};

/// The tables for a result of `rule.outputs`, or if `is_transposed` for one of `rule.inputs`. They
/// have weights of the dtype `weights`, if that is given.
ResampleAxis windows_of(const AxisRule& rule, bool is_transposed, std::optional<DType> weights,
                        Backend& backend);

}  // namespace numweft::nn
