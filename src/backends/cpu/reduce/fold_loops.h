#pragma once

#include "backends/cpu/map/loops.h"

namespace numweft::cpu {

/// The loop that sums the products of two runs of floats, in the order of a plain sum. It can
/// conjugate the first, if that is complex.
Loop find_dot_loop(DType type, bool conjugates = false);

/// Folds each of `rows` runs, which start `stride` elements apart, to one element of `results`.
using RowsFolder = void (*)(void* results, const void* first, int64_t stride, int64_t rows,
                            int64_t length);

/// Complex numbers are only summed. With `skips_nan`, it folds float32 or float64 as
/// `ir::nan_extreme` does.
RowsFolder find_rows_folder(ir::Fold fold, DType type, bool skips_nan = false);

/// Folds into `count` totals the columns of rows that start `stride` elements apart. Each eight
/// rows are folded pairwise first.
using ColumnsFolder = void (*)(void* totals, const void* first, int64_t stride, int64_t rows,
                               int64_t count);

/// Null unless it is a sum, a maximum or a minimum of float32 or float64, or a complex sum.
ColumnsFolder find_columns_folder(ir::Fold fold, DType type);

}  // namespace numweft::cpu
