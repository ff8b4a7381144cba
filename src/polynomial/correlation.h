#pragma once

#include "numweft/tensor.h"

namespace numweft::polynomial {

/// The sum of the products of `a` with each window of `b`. Both are [count, 1, length].
Tensor correlated(const Tensor& a, const Tensor& b);

}  // namespace numweft::polynomial
