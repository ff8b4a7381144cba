#pragma once

// How a reduction is cut into tiles and blocks, and which loops take those.

#include <memory>

#include "backends/cpu/map/tiling.h"
#include "backends/cpu/reduce/fold_loops.h"
#include "backends/cpu/reduce/product_loops.h"
#include "primitives/reduce.h"

namespace numweft::cpu {

/// Blocks that are added one after another before the tree takes over.
inline constexpr int64_t kRunLength = 16;
/// The same for a `ColumnsFolder`, which has a tree of its own for each eight.
inline constexpr int64_t kRunOfRows = 8 * kRunLength;

/// Whether the reduction has one accumulator, which is its result as it is.
bool gives_its_accumulator(const ir::Reduction& reduction);

/// Sets `ReduceTask::may_overflow` for some of the task's totals, while the cache still has them.
void note_overflow(const ReduceTask& task, const void* totals, int64_t count);

/// Runs the task if it is one plain fold of one block, and says whether it did. Planning would
/// take longer than that.
bool fold_at_once(const ReduceTask& task);

// These give null where they do not apply. They allocate, since GCC clears the whole of an empty
// `optional`, and a task is many kilobytes.

/// For `any` or `all` of a long vector, the same task on the one element that decides it.
std::unique_ptr<ReduceTask> decided(const ReduceTask& task);

/// For the columns of a narrow matrix, the task with its last kept dimension moved to the end, so
/// that tiles of the reduced dimensions span it.
std::unique_ptr<ReduceTask> with_columns_last(const ReduceTask& task);

struct ReducePlan {
  ReducePlan(const ReduceTask& task, int64_t row_length);

  /// How many outputs lie side by side in each row of a block, for `with_columns_last`.
  /// Otherwise 1.
  int64_t columns;
  /// Whether a block is several whole rows, each of which is one call of the folder.
  bool rows_in_blocks;
  bool across;
  RowsFolder folder;
  ColumnsFolder columns_folder;
  ProductLoop multiplier;
  Loop dot;
  /// Whether one loop takes a block to a single accumulator.
  bool folds_blocks;
  /// Whether that loop reads the input as it lies, and takes runs of any length.
  bool long_pieces;
  /// Whether each output is one call of that loop on the input as it lies.
  bool whole_rows;
  Tiling kept;
  Tiling reduced;
  int64_t lanes;
  int64_t blocks_per_segment;
  int64_t segments;
};

}  // namespace numweft::cpu
