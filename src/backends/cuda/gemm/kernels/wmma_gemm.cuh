#pragma once

// The matrix product on warp-level tensor cores, for sm_75 and later. A block takes one tile.

#include "result_boxes.cuh"
#include "wmma_pipeline.cuh"

/// The boxes that hold 16 rows of a warp, and of the whole tile.
constexpr int kBoxesOfAWarp = kWarpColumns / kBoxColumns;
constexpr int kBoxesAcross = kColumns / kBoxColumns;

static_assert(kStages * StageLoader<kParts>::kStageBytes >=
                  kThreads / 32 * kBoxesOfAWarp * kBoxBytes,
              "the result's boxes reuse the ring");

/// Copies this warp's share of 16 whole rows of the tile from their boxes to a misaligned result.
/// Writing a part of a 32-byte sector is slow, so each store starts on one, wherever the row
/// starts.
NUMWEFT_DEVICE void drain_rows(const char* boxes, const GemmProblem& problem, const Tile& tile,
                               int row) {
  using Piece = typename Carrier<kStoreBytes>::Type;
  constexpr int kRowBytes = kColumns * kOutputBytes;
  const u32 bytes = min(kColumns, problem.n - tile.column) * kOutputBytes;
#pragma unroll 2
  for (int down = threadIdx.x / 32 % kWarpsAcross; down < min(kBoxRows, tile.row_end - row);
       down += kWarpsAcross) {
    char* const line =
        problem.c.data +
        (tile.offset_in(problem.c) + (row + down) * problem.c.row + tile.column) * kOutputBytes;
    const int own = threadIdx.x % 32 * kStoreBytes - int(reinterpret_cast<u64>(line) % 32);
#pragma unroll
    for (int start = 0; start < kRowBytes + 32; start += 32 * kStoreBytes) {
      const u32 byte = u32(start + own) % kRowBytes;
      const Piece value = *reinterpret_cast<const Piece*>(boxes + byte / 128 * kBoxBytes +
                                                          box_offset(down, byte % 128));
      if (u32(start + own) < bytes) *reinterpret_cast<Piece*>(line + start + own) = value;
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_wmma(const __grid_constant__ GemmProblem problem) {
  extern __shared__ __align__(128) char ring[];
  const Tile tile = start_only_tile(problem);
  if (kSplit == Split::kExact && blockIdx.x == 0 && threadIdx.x < 32)
    judge_exponents(problem.ranges);
  if (kIsGrouped && tile.steps() == 0) return;
  WarpSums sums = {};
  multiply_tile(sums, ring, problem, tile);
  __syncthreads();

  char* const own_boxes = ring + threadIdx.x / 32 * kBoxesOfAWarp * kBoxBytes;
#pragma unroll
  for (int i = 0; i < kWarpRows / 16; ++i) {
    const int row = tile.row + warp_row() + 16 * i;
#pragma unroll
    for (int j = 0; j < kWarpColumns; j += kBoxColumns) {
      const int column = tile.column + warp_column() + j;
      if (column >= problem.n) continue;
      char* const box = own_boxes + j / kBoxColumns * kBoxBytes;
      finish_box(sums[i] + j / 2, problem, tile, row, column);
      fill_box(box, sums[i] + j / 2);
      __syncwarp();
      if (kStoreBytes == 16) drain_box(box, problem, tile, row, column);
      __syncwarp();
    }
    if constexpr (kStoreBytes < 16) {
      __syncthreads();
      drain_rows(ring + threadIdx.x / 32 / kWarpsAcross * kBoxesAcross * kBoxBytes, problem, tile,
                 row);
      __syncthreads();
    }
  }
}
