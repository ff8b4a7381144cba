#pragma once

// Transforms along the last axis, of any length but 0, times a scale. Dtypes are those of
// arithmetic.

#include "numweft/tensor.h"

namespace numweft::fft {

/// Cut, or padded with zeros.
Tensor resized(const Tensor& x, int64_t n);

Tensor transform_complex(const Tensor& x, bool is_inverse, double scale = 1);
Tensor transform_from_real(const Tensor& x, double scale);
/// From n / 2 + 1 terms.
Tensor transform_to_real(const Tensor& x, int64_t n, double scale);

}  // namespace numweft::fft
