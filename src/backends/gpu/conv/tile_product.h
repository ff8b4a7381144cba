#pragma once

// The main loop of the portable implicit GEMM. The group's threads form a rectangle, and each keeps
// a few 4 by 4 blocks of the tile in registers. Shared memory is double-buffered: while they
// multiply one step from one half, the next step is on its way to the other.

#include <functional>
#include <vector>

#include "backends/gpu/addressing.h"

namespace numweft::gpu {

/// The terms of a step, and the elements that are loaded or stored together.
inline constexpr int kTileDepth = 16;
inline constexpr int kTileChunk = 4;

/// How the threads read one operand of a tile.
struct TileOperand {
  /// The tile's rows, or its columns.
  int side;
  /// Whether a chunk's elements are neighbours along the depth, and not along the side.
  bool chunks_along_depth;
  /// Whether neighbouring threads take neighbours along the depth.
  bool threads_along_depth;
  /// Reads a chunk at a depth, as the accumulator's dtype.
  using Reader = std::function<Values(Value depth)>;
  /// Makes the reader for a row or a column of the tile. It runs once, before the loop.
  std::function<Reader(Value outer)> reader_of;
};

/// Sixteen of a thread's sums, and their first row and column in the tile.
struct TileBlock {
  Value row;
  Value column;
  std::vector<Values> sums;
};

inline int tile_shared_bytes(int rows, int columns, DType accumulator) {
  return 2 * kTileDepth * (rows + columns + 2 * kTileChunk) * itemsize(accumulator);
}

/// Sums the depths from `begin` to `end`, rounded up to whole steps. Readers may be called for one
/// step more.
std::vector<TileBlock> multiply_tile(KernelBuilder& builder, const TileOperand& a,
                                     const TileOperand& b, Value begin, Value end,
                                     DType accumulator);

}  // namespace numweft::gpu
