#pragma once

// The primitives of sparse matrices. All their arrays are contiguous, and their indices are int32.

#include <array>
#include <vector>

#include "base/function_ref.h"
#include "primitives/access.h"

namespace numweft {

/// A matrix in CSR format. Row r has the entries from `pointers[r]` up to `pointers[r + 1]`, and
/// `indices` are their columns.
struct SparseRows {
  Tensor pointers;
  Tensor indices;
  Tensor values;
};

/// y = matrix @ x, for 32 or 64-bit floats, their complex numbers, or int64. The matrix has at
/// least one entry.
///
/// The work is cut into nearly equal tiles however uneven the rows are, as in merge-based SpMV.
/// List each row's entries followed by an end marker. A tile starts at every `kTile`th item of that
/// list, or at the start of that item's row if the row has at most `kLongRow` entries. A tile
/// stores the rows whose end markers it holds. Its partial sum of a row that continues in the next
/// tile is its carry, which is added afterwards.
struct SparseProductTask {
  static constexpr int kTile = 1536;
  static constexpr int kLongRow = 256;

  SparseRows matrix;
  /// [tiles + 1, 2]: the row and the entry at which each tile starts. The last pair holds the
  /// numbers of rows and of entries.
  Tensor tiles;
  int64_t longest_row;
  Tensor x;
  Tensor y;

  int64_t tile_count() const { return tiles.shape()[0] - 1; }
  bool has_carries() const { return longest_row > kLongRow; }
};

/// The rows of a product in order of size, which is the larger of their numbers of terms and of
/// entries in the left factor.
struct RowsBySize {
  static constexpr int kSmallest = 32;

  Tensor order;
  /// How many have no terms, then how many of the rest have a size of at most `kSmallest`, and then
  /// of at most twice that, and so on.
  std::vector<int64_t> counts;
};

/// a + b or a @ b. Both have entries, of one of the dtypes of SparseProductTask. Columns rise along
/// each row, in the result too.
struct SparseMergeTask {
  SparseRows a;
  SparseRows b;
  bool multiplies;
  /// The number of columns of the result.
  int64_t width;
  /// Makes the result from the lengths of its rows, with the pointers filled in. It may throw.
  FunctionRef<SparseRows(const Tensor&)> allocate;
  /// For a product: lists the rows whose size is at most the given power of two. The back end gives
  /// the others a length of 0 and writes nothing to them, and the caller then makes them.
  FunctionRef<RowsBySize(int)> list_by_size;
  /// The entries in the longest rows of a and b. Only a device that queues its work is told them.
  std::array<int64_t, 2> longest_rows{};

  int64_t most_terms() const {
    return multiplies ? longest_rows[0] * longest_rows[1] : longest_rows[0] + longest_rows[1];
  }
  /// Whether one thread of a GPU can make any row soon, and has the registers for it.
  bool has_short_rows() const {
    return multiplies ? most_terms() < 64 && longest_rows[0] <= 32 : most_terms() <= 2048;
  }
};

/// The level schedule by which a GPU solves a sparse triangular system. A row's level is one more
/// than the highest level of the rows that it reads, so the rows of a level are independent. A step
/// is the part of a level that one workgroup solves at once.
struct Levels {
  static constexpr int kThreads = 256;

  /// In one launch, either several workgroups take one step each of the same level, or a single
  /// workgroup takes the steps of many levels in turn.
  struct Launch {
    int64_t first_step;
    int64_t groups;
    int64_t steps_each;
  };

  /// The rows, by level.
  Tensor order;
  /// [steps, 3]: each step's first position in `order`, its number of rows, and the number of
  /// threads that share a row.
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
