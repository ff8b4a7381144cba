#include "backends/cpu/map/tiling.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/map/loops.h"

namespace numweft::cpu {
namespace {

/// From this length on, a row is worth a call of each loop by itself, and is not gathered.
constexpr int64_t kLongRow = 128;
constexpr int64_t kSquareSide = 32;

}  // namespace

Offsets first_offsets(const Accesses& operands) {
  Offsets offsets;
  for (int i = 0; i < operands.size(); ++i) offsets[i] = operands[i].offset;
  return offsets;
}

Tiling::Tiling(const Dims& shape, const Accesses& operands, int first, int last, int64_t capacity)
    : shape_(shape),
      operands_(operands),
      first_(first),
      column_dimension_(last - 1),
      tile_columns_(std::min(shape[last - 1], capacity)),
      tiles_along_(shape.slice(first, last)) {
  if (last - first > 1) {
    const int transposed = transposed_dimension(operands, first, last);
    row_dimension_ = transposed >= 0 ? transposed : choose_row_dimension();
    if (transposed >= 0) {
      const int64_t rows = std::min({shape[transposed], kSquareSide, capacity});
      tile_columns_ = std::min(tile_columns_, capacity / rows);
    }
    if (transposed >= 0 || tile_columns_ < kLongRow) {
      tile_rows_ = std::min(shape[row_dimension_], capacity / tile_columns_);
    }
    tiles_along_[row_dimension_ - first] = ceil_div(shape[row_dimension_], tile_rows_);
  }
  tiles_along_.back() = ceil_div(shape[column_dimension_], tile_columns_);
  count_ = element_count(tiles_along_);
}

int Tiling::choose_row_dimension() const {
  // The nearest one keeps tiles compact in memory, unless that leaves them tiny.
  int chosen = column_dimension_ - 1;
  for (int d = chosen - 1; d >= first_ && shape_[chosen] * tile_columns_ < kLongRow; --d) {
    if (shape_[d] > shape_[chosen]) chosen = d;
  }
  return chosen;
}

void Tiling::locate(int64_t index, const Offsets& base, Tile& tile) const {
  tile.rows = 1;
  std::copy_n(base.begin(), operands_.size(), tile.offsets.begin());
  for (int d = column_dimension_; d >= first_; --d) {
    int64_t position = index;
    if (d > first_) {
      position %= tiles_along_[d - first_];
      index /= tiles_along_[d - first_];
    }
    if (d == column_dimension_) {
      position *= tile_columns_;
      tile.columns = std::min(tile_columns_, shape_[d] - position);
    } else if (d == row_dimension_) {
      position *= tile_rows_;
      tile.rows = std::min(tile_rows_, shape_[d] - position);
    }
    for (int i = 0; i < operands_.size(); ++i)
      tile.offsets[i] += position * operands_[i].strides[d];
  }
}

int64_t Tiling::row_stride(const Access& access) const {
  return row_dimension_ < 0 ? 0 : access.strides[row_dimension_];
}

Grid Tiling::grid_of(int operand, const Tile& tile) const {
  const Access& access = operands_[operand];
  return {access.storage->data() + tile.offsets[operand] * itemsize(access.dtype),
          row_stride(access), access.strides[column_dimension_]};
}

std::byte* Tiling::in_place(int operand, const Tile& tile) const {
  const Grid grid = grid_of(operand, tile);
  const bool adjacent = (tile.columns == 1 || grid.column_stride == 1) &&
                        (tile.rows == 1 || grid.row_stride == tile.columns);
  return adjacent ? grid.data : nullptr;
}

std::byte* Tiling::read(int operand, const Tile& tile, std::byte* block) const {
  const Access& access = operands_[operand];
  if (access.kind == Access::Kind::kIndex) {
    write_offsets(block, itemsize(access.dtype),
                  {tile.rows, tile.columns, tile.offsets[operand], row_stride(access),
                   access.strides[column_dimension_]});
    return block;
  }
  if (std::byte* elements = in_place(operand, tile)) return elements;
  strided_copy({block, tile.columns, 1}, grid_of(operand, tile), tile.rows, tile.columns,
               itemsize(access.dtype));
  return block;
}

void Tiling::write(int operand, const Tile& tile, std::byte* block) const {
  const Grid to = grid_of(operand, tile);
  strided_copy(to, {block, tile.columns, 1}, tile.rows, to.column_stride == 0 ? 1 : tile.columns,
               itemsize(operands_[operand].dtype));
}

}  // namespace numweft::cpu
