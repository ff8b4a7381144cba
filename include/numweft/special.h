#pragma once

#include "numweft/reductions.h"

namespace numweft::special {

/// log(sum(exp(x))), without overflow. Over an empty axis it is -infinity.
NUMWEFT_API Tensor logsumexp(const Tensor& x, const ReduceOptions& options = {});

}  // namespace numweft::special
