#pragma once

// Eigenvalues and singular values in one step, for a back end that can branch on what it computes.

#include <cstdint>
#include <optional>

#include "numweft/tensor.h"

namespace numweft {

struct SpectrumTask {
  /// [batch, side, side], not empty, of 32 or 64-bit floats or their complex numbers. Each is
  /// scaled so that its largest element is not far from 1. One that is not finite gives NaN.
  Tensor matrices;
  /// If so, both triangles are there, and it is eigenvalues that are wanted.
  bool is_hermitian;
  bool wants_vectors;
};

/// Each matrix is left @ diag(values) @ rightᴴ. What is not wanted holds no array, and nor does
/// `right` for a Hermitian matrix.
struct Spectrum {
  /// A row, in which eigenvalues rise and singular values fall.
  Tensor values;
  Tensor left{};
  Tensor right{};
  /// The first matrix on which the iteration gave up.
  std::optional<int64_t> unconverged{};
};

}  // namespace numweft
