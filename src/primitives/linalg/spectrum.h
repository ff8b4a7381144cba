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
  /// If true, eigenvalues are wanted and both triangles are filled in. Otherwise singular values
  /// are wanted.
  bool is_hermitian;
  bool wants_vectors;
};

/// Each matrix equals left @ diag(values) @ rightᴴ. `left` and `right` hold no array unless vectors
/// are wanted, and `right` holds none for a Hermitian matrix.
struct Spectrum {
  /// Householder vectors as rows, whose leading ones end on the last column, and their factors.
  struct Reflectors {
    Tensor vectors;
    Tensor tau;
  };

  /// A row for each matrix: eigenvalues in rising order, or singular values in falling order.
  Tensor values;
  Tensor left{};
  Tensor right{};
  /// The first matrix on which the iteration gave up.
  std::optional<int64_t> unconverged{};
  /// If these are given, `left` and `right` hold as rows what they are still to be applied to.
  std::optional<Reflectors> left_reflectors{};
  std::optional<Reflectors> right_reflectors{};
};

}  // namespace numweft
