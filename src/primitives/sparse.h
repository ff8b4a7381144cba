#pragma once

// The primitives of sparse matrices. All their arrays are contiguous, and their indices are int32.

#include <vector>

#include "base/function_ref.h"
#include "primitives/access.h"

namespace numweft {

/// Row r has the entries from `pointers[r]` up to `pointers[r + 1]`, and `indices` are their
/// columns.
struct SparseRows {
  Tensor pointers;
  Tensor indices;
  Tensor values;
};

/// y = matrix @ x, for 32 or 64-bit floats, their complex numbers, or int64. There are entries.
///
/// However uneven the rows are, the work comes in equal tiles. Count each row's entries and then
/// its end, in order: a tile starts at every `kTile`th of these, or at the start of that row if it
/// has no more than `kLongRow` entries. A tile stores the rows whose ends it has. What it has of a
/// row that goes on is its carry, which is added afterwards.
struct SparseProductTask {
  static constexpr int kTile = 1536;
  static constexpr int kLongRow = 256;

  SparseRows matrix;
  /// [tiles + 1, 2]: the row and the entry at which each starts, and then the counts of both.
  Tensor tiles;
  int64_t longest_row;
  Tensor x;
  Tensor y;

  int64_t tile_count() const { return tiles.shape()[0] - 1; }
  bool has_carries() const { return longest_row > kLongRow; }
};

/// a + b or a @ b. Both have entries, of one of the dtypes of SparseProductTask. Columns rise along
/// each row, in the result too.
struct SparseMergeTask {
  SparseRows a;
  SparseRows b;
  bool multiplies;
  /// The result's columns.
  int64_t width;
  /// Hears how many entries the result has before they are allocated, and may throw.
  FunctionRef<void(int64_t)> check_entries;
};

/// The order in which a GPU solves the rows of a triangle. A row's level is one above the highest
/// of the rows that it reads, and a step is as much of a level as one group takes at once.
struct Levels {
  static constexpr int kThreads = 256;

  /// Several groups take one step each of the same level, or one takes many levels in turn.
  struct Launch {
    int64_t first_step;
    int64_t groups;
    int64_t steps_each;
  };

  /// The rows, by level.
  Tensor order;
  /// [steps, 3]: the first place in `order`, how many rows, and how many threads share each.
  Tensor steps;
  std::vector<Launch> launches;
};

/// Solves (diagonal + triangle) @ x = b, for a strict triangle that has entries.
struct SubstitutionTask {
  SparseRows triangle;
  Tensor diagonal;
  bool is_lower;
  const Levels* levels;
  Tensor b;
  Tensor x;
};

}  // namespace numweft
