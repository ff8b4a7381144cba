#pragma once

#include "backends/cpu/map/loops.h"

namespace numweft::cpu {

/// The loop that sums the products of two runs of floats, in the order of a plain sum. It can
/// conjugate the first, if that is complex.
Loop find_dot_loop(DType type, bool conjugates = false);

/// The loop that folds a run of float32 or float64 as `ir::nan_extreme` does.
Loop find_nan_extreme_loop(ir::Fold fold, DType type);

}  // namespace numweft::cpu
