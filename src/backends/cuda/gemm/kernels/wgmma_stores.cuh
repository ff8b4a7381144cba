#pragma once

// How Hopper's product stores a warpgroup's part of a tile.

#include "gemm_producer.cuh"
#include "result_boxes.cuh"

constexpr bool kStoresByTma = kStoreBytes == 16 && !kIsGrouped;
constexpr int kBoxesAcross = (kOwnColumns + kBoxColumns - 1) / kBoxColumns;

NUMWEFT_DEVICE void send_box(const GemmProblem& problem, const TensorMap& c, hopper::Corner at,
                             const char* box) {
  problem.streams_result ? hopper::store_box_streaming(c, at, hopper::shared_address(box))
                         : hopper::store_box(c, at, hopper::shared_address(box));
}

/// Each warp stores its own rows, through two boxes in turn, and waits for no other warp.
NUMWEFT_DEVICE void store_tile(Sums& sums, char* boxes, u32& turn, const GemmProblem& problem,
                               const TensorMap& c, const Tile& tile, int first_row) {
  constexpr int kBoxes = kRowBlocks * kBoxesAcross;
  constexpr int kPerBox = kBoxColumns / 2;
  const bool leads = threadIdx.x % 32 == 0;
#pragma unroll
  for (int index = 0; index < kBoxes; ++index) {
    const int row = tile.row + first_row + index / kBoxesAcross * 64;
    const int column = tile.column + index % kBoxesAcross * kBoxColumns;
    if (row >= tile.row_end || column >= problem.n) continue;
    Sum* const own = sums[index / kBoxesAcross] + index % kBoxesAcross * kPerBox;
    const int columns = min(kBoxColumns, kOwnColumns - index % kBoxesAcross * kBoxColumns);
    finish_box(own, problem, tile, row, column, columns);
    if constexpr (kStoresByTma) {
      char* const box = boxes + (turn ^= kBoxBytes);
      if (leads) hopper::wait_for_stores<1>();
      __syncwarp();
      fill_box(box, own, columns);
      if (columns == kBoxColumns) hopper::fence_async();
      __syncwarp();
      if (columns < kBoxColumns) {
        // TMA would store all of the box, over the next tile's columns. This box is free at once,
        // so it keeps its turn.
        drain_box(box, problem, tile, row, column, columns);
        turn ^= kBoxBytes;
      } else if (leads) {
        send_box(problem, c, corner(problem.c, tile, column, row), box);
      }
    }
  }
#pragma unroll
  for (int block = 0; block < (kStoresByTma ? 0 : kRowBlocks); ++block)
    store_long_rows<kOwnColumns>(boxes, sums[block], problem, tile,
                                 tile.row + first_row + 64 * block);
}

/// The same where the tile is of the result's transpose. A line of the result then has elements
/// from all four warps, so they fill four boxes together, and each sends one. They have two such
/// sets.
NUMWEFT_DEVICE void store_swapped_tile(Sums& sums, char* boxes, u32& turn,
                                       const GemmProblem& problem, const TensorMap& c,
                                       const Tile& tile, int first_block, int warp) {
  const int lane = threadIdx.x % 32;
  const int member = warp % 4;
  char* const sets = boxes - 2 * member * kBoxBytes;
#pragma unroll
  for (int index = 0; index < kRowBlocks * kBoxesAcross; ++index) {
    const int row = tile.row + (first_block + index / kBoxesAcross) * 64;
    const int column = tile.column + index % kBoxesAcross * kBoxColumns;
    if (row >= tile.row_end || column >= problem.n) continue;
    Sum* const own = sums[index / kBoxesAcross] + index % kBoxesAcross * kBoxColumns / 2;
    const int columns = min(kBoxColumns, kOwnColumns - index % kBoxesAcross * kBoxColumns);
    finish_box(own, problem, tile, row + 16 * member, column, columns);
    char* const set = sets + (turn ^= 4 * kBoxBytes);
    const u32 place = hopper::shared_address(set) +
                      box_offset(lane % 8 + lane / 16 * 8, member * 32 + lane / 8 % 2 * 16);
#pragma unroll
    for (int i = 0; i < columns / 16; ++i) store_square<true>(place + i * kBoxBytes, own + 8 * i);
    hopper::fence_async();
    // After the barrier, the other set is free for all four warps.
    if (lane == 0) hopper::wait_for_stores<0>();
    __syncwarp();
    hopper::named_sync(3 + warp / 4, 128);
    if (lane == 0 && 16 * member < min(columns, problem.n - column))
      send_box(problem, c, corner(problem.c, tile, row, column + 16 * member),
               set + member * kBoxBytes);
  }
}
