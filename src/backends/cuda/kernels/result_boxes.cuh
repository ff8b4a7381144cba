#pragma once

// The epilogue's stores: how 32-bit sums go from registers, through shared memory, to the result.

#include "gemm_tile.cuh"
#include "warp_boxes.cuh"

/// Runs the epilogue on the sums of one box, which are laid out as tensor cores leave them.
NUMWEFT_DEVICE void finish_box(Sum* sums, const GemmProblem& problem, const Tile& tile, int row,
                               int column, int columns = kBoxColumns) {
  const int lane = threadIdx.x % 32;
  // With `columns` as its bound, a long epilogue would keep this loop from being unrolled, and the
  // sums would go to local memory.
#pragma unroll
  for (int i = 0; i < kBoxColumns / 2; ++i) {
    if (i >= columns / 2) continue;
    sums[i] = finish(sums[i], {problem, tile, row + lane / 4 + (i & 2) * 4,
                               column + i / 4 * 8 + lane % 4 * 2 + i % 2});
  }
}

/// Copies a box to the result, in the widest pieces that the result's alignment allows.
NUMWEFT_DEVICE void drain_box(const char* box, const GemmProblem& problem, const Tile& tile,
                              int row, int column, int columns = kBoxColumns) {
  using Piece = typename Carrier<kStoreBytes>::Type;
  constexpr int kPiecesPerRow = 128 / kStoreBytes;
  char* const corner =
      problem.c.data + (tile.offset_in(problem.c) + row * problem.c.row + column) * kOutputBytes;
#pragma unroll 8
  for (int first = 0; first < kBoxRows * kPiecesPerRow; first += 32) {
    const int piece = first + threadIdx.x % 32;
    const int down = piece / kPiecesPerRow;
    const int byte = piece % kPiecesPerRow * kStoreBytes;
    const Piece value = *reinterpret_cast<const Piece*>(box + box_offset(down, byte));
    if (row + down < tile.row_end && byte / kOutputBytes < min(columns, problem.n - column)) {
      *reinterpret_cast<Piece*>(corner + down * problem.c.row * kOutputBytes + byte) = value;
    }
  }
}

/// Stores a warp's 16 finished rows through two boxes, 512 bytes of eight rows at a time. Writing a
/// part of a 32-byte sector is slow, so each store starts on one, wherever the row starts.
template <int kWidth>
NUMWEFT_DEVICE void store_long_rows(char* boxes, const Sum* sums, const GemmProblem& problem,
                                    const Tile& tile, int first_row) {
  using Piece = typename Carrier<kStoreBytes>::Type;
  constexpr int kSpan = 512 / kOutputBytes;
  const int lane = threadIdx.x % 32;
  const auto place = [&](int row, int byte) {
    return boxes + row * 512 + (byte ^ (row * 8 * kOutputBytes & 127));
  };
#pragma unroll
  for (int first = 0; first < kWidth; first += kSpan) {
    const int columns = min(kSpan, kWidth - first);
    const int bytes = max(min(columns, problem.n - tile.column - first), 0) * kOutputBytes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      __syncwarp();
#pragma unroll
      for (int j = 0; j < columns; j += 8) {
        store_pair(place(lane / 4, (j + lane % 4 * 2) * kOutputBytes),
                   sums + (first + j) / 2 + 2 * half);
      }
      __syncwarp();
      const int row = first_row + 8 * half;
      char* line =
          problem.c.data +
          (tile.offset_in(problem.c) + row * problem.c.row + tile.column + first) * kOutputBytes;
#pragma unroll 1
      for (int down = 0; down < min(8, tile.row_end - row);
           ++down, line += problem.c.row * kOutputBytes) {
        const int own = lane * kStoreBytes - int(reinterpret_cast<u64>(line) % 32);
#pragma unroll
        for (int start = 0; start < columns * kOutputBytes + 32; start += 32 * kStoreBytes) {
          const Piece value = *reinterpret_cast<const Piece*>(place(down, (start + own) & 511));
          if (u32(start + own) < u32(bytes)) *reinterpret_cast<Piece*>(line + start + own) = value;
        }
      }
    }
  }
}
