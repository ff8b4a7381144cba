#pragma once

// A back end adds in an order of its own, in which a partial sum of huge terms could overflow
// though the whole does not. A guarded sum also adds the terms scaled down, and falls back on that.

#include "primitives/reduce.h"

namespace numweft {

/// `run_reduce` for a sum, or with `averages` for a mean, whose only output is `result`.
void run_guarded_sum(ReduceTask& task, bool averages, const Tensor& result);

}  // namespace numweft
