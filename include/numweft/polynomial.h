#pragma once

// Coefficients start with that of the power 0.

#include "numweft/core/export.h"
#include "numweft/tensor.h"

namespace numweft::polynomial {

/// Further axes of `c` hold more polynomials. With `tensor`, each is evaluated at every x; without,
/// they broadcast against x.
NUMWEFT_API Tensor polyval(const Operand& x, const Tensor& c, bool tensor = true);
/// The roots, sorted, with a real dtype if all are real. They are found on the host, as
/// eigenvalues.
NUMWEFT_API Tensor polyroots(const Tensor& c);
NUMWEFT_API Tensor polyfromroots(const Tensor& roots);
/// Trailing zero coefficients are kept.
NUMWEFT_API Tensor polymul(const Tensor& c1, const Tensor& c2);

}  // namespace numweft::polynomial
