#pragma once

#include <array>
#include <cstdint>

#include "core/strided_copy.h"
#include "primitives/access.h"

namespace numweft::cpu {

using Offsets = std::array<int64_t, kMaxOperands>;

/// A rectangle of points, which an evaluator takes as one block in row-major order.
struct Tile {
  int64_t rows;
  int64_t columns;
  /// Of the first point, for each operand.
  Offsets offsets;

  int64_t size() const { return rows * columns; }
};

/// Cuts the dimensions [first, last) of a task into tiles of at most `capacity` points: long runs
/// where the operands are contiguous, squares where one is transposed, and several rows where rows
/// are short. The cut depends on the shape and strides alone.
class Tiling {
 public:
  /// With `joins_long_rows`, a tile takes as many rows as fit, however long they are.
  Tiling(const Dims& shape, const Accesses& operands, int first, int last, int64_t capacity,
         bool joins_long_rows = false);

  int64_t count() const { return count_; }
  int64_t largest_tile() const { return tile_rows_ * tile_columns_; }

  /// `base` is added to the offsets.
  void locate(int64_t index, const Offsets& base, Tile& tile) const;

  /// Where an operand in memory has the tile's elements.
  Grid grid_of(int operand, const Tile& tile) const;

  /// The tile's elements where they lie, if they lie side by side, and otherwise null.
  std::byte* in_place(int operand, const Tile& tile) const;

  /// The elements of any input but a scalar, gathered into `block` if need be.
  std::byte* read(int operand, const Tile& tile, std::byte* block) const;

  void write(int operand, const Tile& tile, std::byte* block) const;

 private:
  int choose_row_dimension() const;
  bool rows_need_no_gathering() const;
  std::byte* read_window(int operand, const Tile& tile, std::byte* block) const;
  std::byte* read_gather(int operand, const Tile& tile, std::byte* block) const;
  int64_t row_stride(const Access& access) const;

  const Dims& shape_;
  const Accesses& operands_;
  int first_;
  int column_dimension_;
  /// -1 if there is but one dimension.
  int row_dimension_ = -1;
  int64_t tile_rows_ = 1;
  int64_t tile_columns_;
  /// For each dimension, how many tiles lie along it.
  Dims tiles_along_;
  int64_t count_;
};

Offsets first_offsets(const Accesses& operands);

}  // namespace numweft::cpu
