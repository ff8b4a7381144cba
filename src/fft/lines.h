#pragma once

// Transforms along the last axis, of any length but 0, multiplied by a scale. Inputs have single or
// double precision.

#include "numweft/tensor.h"

namespace numweft::fft {

/// `x` with its last axis cut or zero-padded to length `n`.
Tensor resized(const Tensor& x, int64_t n);

Tensor transform_complex(const Tensor& x, bool is_inverse, double scale = 1);
Tensor transform_from_real(const Tensor& x, double scale);
/// The inverse real transform, from n / 2 + 1 terms to `n` real numbers.
Tensor transform_to_real(const Tensor& x, int64_t n, double scale);

}  // namespace numweft::fft
