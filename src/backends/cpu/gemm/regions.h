#pragma once

// The blocks of c into which a product is cut. One thread computes each, over the whole depth.

#include <array>
#include <bit>

#include "backends/cpu/runtime/cache.h"
#include "primitives/matmul.h"

namespace numweft::cpu {

struct Region {
  std::array<int64_t, 2> batch;
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

struct Regions {
  struct Extent {
    int64_t rows;
    int64_t columns;
  };

  int64_t down() const { return ceil_div(sizes.m, rows); }
  int64_t across() const { return ceil_div(sizes.n, columns); }
  int64_t count() const { return sizes.batch_count() * down() * across(); }
  Region operator[](int64_t index) const;

  /// Cuts them further, at multiples of `tile`, if that lets the threads finish sooner. Each packs
  /// its columns of b and fetches its rows of a, which costs as much as `overhead` more would.
  /// Regions side by side may contend for the cache lines of c where they meet, which costs as much
  /// as `seam` more columns.
  void share_among(int64_t threads, Extent tile, Extent overhead, int64_t seam);

  MatmulSizes sizes;
  int64_t rows;
  int64_t columns;
};

/// The length of equal blocks that cover `size`, none longer than `most`.
inline int64_t even_block(int64_t size, int64_t most, int64_t multiple) {
  return round_up(ceil_div(size, ceil_div(size, most)), multiple);
}

inline Matrices from(const Matrices& matrices, const Region& region, int64_t row, int64_t column) {
  return from_element(matrices, region.batch, row, column);
}

inline Access access_2d(const Matrices& matrices) {
  Access access = matrices.access();
  access.strides = {matrices.row_stride, matrices.column_stride};
  return access;
}

/// Whether each row of `c` starts a cache line, so that regions side by side share none.
inline bool has_whole_lines(const Matrices& c) {
  return (std::bit_cast<intptr_t>(c.address()) | c.row_stride * itemsize(c.dtype)) % kCacheLine ==
         0;
}

/// The memory of a rectangle of a matrix, if its rows or its columns are contiguous.
inline Upcoming runs_of(const Matrices& x, int64_t rows, int64_t columns) {
  const int size = itemsize(x.dtype);
  if (x.column_stride == 1) return {x.address(), rows, columns * size, x.row_stride * size};
  return {x.address(), x.row_stride == 1 ? columns : 0, rows * size, x.column_stride * size};
}

/// Turns a region's sums into its part of c.
void run_epilogue(const MatmulTask& task, const Region& region, const Matrices& sums);

}  // namespace numweft::cpu
