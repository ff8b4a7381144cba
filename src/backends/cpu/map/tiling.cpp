#include "backends/cpu/map/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/map/loops.h"
#include "backends/cpu/runtime/cache.h"

namespace numweft::cpu {
namespace {

/// From this length on, a row is worth a call of each loop by itself, and is not gathered.
constexpr int64_t kLongRow = 128;
constexpr int64_t kSquareSide = 32;

/// Copies the elements of `from`, each displaced by that of `by`. All is passed by value, or each
/// store to the block would make the compiler read it again.
template <int kSize>
void gather_elements(std::byte* block, Grid from, Grid by, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* element = from.data + row * from.row_stride * kSize;
    const auto* displacement = reinterpret_cast<const int64_t*>(by.data) + row * by.row_stride;
    for (int64_t i = 0; i < columns; ++i, block += kSize) {
      std::memcpy(block, element + *displacement * kSize, kSize);
      element += from.column_stride * kSize;
      displacement += by.column_stride;
    }
  }
}

}  // namespace

Offsets first_offsets(const Accesses& operands) {
  Offsets offsets;
  for (int i = 0; i < operands.size(); ++i) offsets[i] = operands[i].offset;
  return offsets;
}

Tiling::Tiling(const Dims& shape, const Accesses& operands, int first, int last, int64_t capacity,
               bool joins_long_rows)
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
    if (transposed >= 0 || tile_columns_ < kLongRow || joins_long_rows ||
        rows_need_no_gathering()) {
      tile_rows_ = std::min(shape[row_dimension_], capacity / tile_columns_);
    }
    tiles_along_[row_dimension_ - first] = ceil_div(shape[row_dimension_], tile_rows_);
  }
  tiles_along_.back() = ceil_div(shape[column_dimension_], tile_columns_);
  count_ = element_count(tiles_along_);
}

/// Whether each operand's rows follow one another in memory, or are all the same, or are short
/// and each repeat one element, which would have to be spread out anyway.
bool Tiling::rows_need_no_gathering() const {
  return std::ranges::all_of(operands_, [&](const Access& x) {
    const int64_t step = x.strides[column_dimension_];
    const int64_t pitch = x.strides[row_dimension_];
    return !x.is_lookup() && (pitch == 0 || (step == 1 && pitch == tile_columns_) ||
                              (step == 0 && tile_columns_ <= 2 * kLongRow));
  });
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
  if (access.is_lookup()) {
    if (access.lookup.is_gather()) return read_gather(operand, tile, block);
    const Extent reach = extent_of({tile.rows, tile.columns},
                                   {row_stride(access), access.strides[column_dimension_]});
    if (tile.offsets[operand] + reach.lowest < access.lookup.bounds.lowest ||
        tile.offsets[operand] + reach.highest > access.lookup.bounds.highest)
      return read_window(operand, tile, block);
  }
  if (std::byte* elements = in_place(operand, tile)) return elements;
  strided_copy({block, tile.columns, 1}, grid_of(operand, tile), tile.rows, tile.columns,
               itemsize(access.dtype));
  return block;
}

// What lies outside the bounds is read as zeros.
std::byte* Tiling::read_window(int operand, const Tile& tile, std::byte* block) const {
  const Access& access = operands_[operand];
  const auto [lowest, highest] = access.lookup.bounds;
  const int size = itemsize(access.dtype);
  const int64_t step = access.strides[column_dimension_];
  const auto copy = [&](int64_t row, int64_t rows, int64_t first, int64_t end) {
    const int64_t offset = tile.offsets[operand] + row * row_stride(access) + first * step;
    if (rows == 0 || first >= end) return;
    strided_copy({block + (row * tile.columns + first) * size, tile.columns, 1},
                 {access.storage->data() + offset * size, row_stride(access), step}, rows,
                 end - first, size);
  };
  // The rows that lie wholly inside are neighbours, and are copied at one go.
  int64_t first_whole = 0;
  int64_t whole_rows = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t start = tile.offsets[operand] + row * row_stride(access);
    // How far the row has to go until it enters the bounds, and until it is about to leave them.
    const int64_t to_enter = step < 0 ? start - highest : lowest - start;
    const int64_t to_leave = step < 0 ? start - lowest : highest - start;
    if (to_enter <= 0 && to_leave >= (tile.columns - 1) * std::abs(step)) {
      if (whole_rows++ == 0) first_whole = row;
      continue;
    }
    std::memset(block + row * tile.columns * size, 0, tile.columns * size);
    if (to_leave < 0 || step == 0) continue;
    copy(row, 1, to_enter > 0 ? ceil_div(to_enter, std::abs(step)) : 0,
         std::min(tile.columns, to_leave / std::abs(step) + 1));
  }
  copy(first_whole, whole_rows, 0, tile.columns);
  return block;
}

std::byte* Tiling::read_gather(int operand, const Tile& tile, std::byte* block) const {
  const int size = itemsize(operands_[operand].dtype);
  const Grid from = grid_of(operand, tile);
  const Grid by = grid_of(operands_[operand].lookup.displaced_by, tile);
  const auto* const displacements = reinterpret_cast<const int64_t*>(by.data);
  if (by.column_stride != 0 || from.column_stride != 1 || tile.columns * size < 16) {
    switch (size) {
      case 1: gather_elements<1>(block, from, by, tile.rows, tile.columns); break;
      case 2: gather_elements<2>(block, from, by, tile.rows, tile.columns); break;
      case 4: gather_elements<4>(block, from, by, tile.rows, tile.columns); break;
      case 8: gather_elements<8>(block, from, by, tile.rows, tile.columns); break;
      default: gather_elements<16>(block, from, by, tile.rows, tile.columns);
    }
    return block;
  }
  const auto row_at = [&](int64_t row) {
    return from.data + (row * from.row_stride + displacements[row * by.row_stride]) * size;
  };
  if (tile.rows == 1) return row_at(0);
  // The rows lie far apart, so they are all asked for before the first is waited for.
  const int64_t bytes = tile.columns * size;
  for (int64_t row = 0; row < tile.rows; ++row) prefetch(row_at(row), bytes);
  for (int64_t row = 0; row < tile.rows; ++row)
    std::memcpy(block + row * bytes, row_at(row), bytes);
  return block;
}

void Tiling::write(int operand, const Tile& tile, std::byte* block) const {
  const Grid to = grid_of(operand, tile);
  strided_copy(to, {block, tile.columns, 1}, tile.rows, to.column_stride == 0 ? 1 : tile.columns,
               itemsize(operands_[operand].dtype));
}

}  // namespace numweft::cpu
