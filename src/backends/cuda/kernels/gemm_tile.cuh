#pragma once

// Where a tile lies, and how its sums reach the result. The generated source defines the
// configuration's constants before it includes this file, and `epilogue` after.

#include "gemm_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::GemmProblem;
using numweft::cuda::StridedMatrices;

struct Tile {
  int outer_batch;
  int inner_batch;
  int row;
  int column;
  int depth_begin;
  int depth_end;

  /// Tiles are numbered down bands of rows, so that those in flight share their factors in L2.
  NUMWEFT_DEVICE Tile(const GemmProblem& problem, u32 index, int cluster_rank) {
    constexpr u32 kBand = 2048 / (kRows * kCluster);
    const u32 per_matrix = problem.tile_rows * problem.tile_columns;
    const u32 per_band = kBand * problem.tile_columns;
    const u32 matrix = index / per_matrix;
    const u32 first_row = index % per_matrix / per_band * kBand;
    const u32 in_band = index % per_matrix % per_band;
    const u32 band_rows = min(kBand, problem.tile_rows - first_row);
    outer_batch = matrix / problem.inner_batch;
    inner_batch = matrix % problem.inner_batch;
    row = ((first_row + in_band % band_rows) * kCluster + cluster_rank) * kRows;
    column = in_band / band_rows * kColumns;
    depth_begin = outer_batch * problem.piece_step;
    depth_end = min(depth_begin + problem.piece_length, problem.k);
  }

  NUMWEFT_DEVICE int steps() const { return (depth_end - depth_begin + kDepth - 1) / kDepth; }

  NUMWEFT_DEVICE i64 offset_in(const StridedMatrices& matrices) const {
    return outer_batch * matrices.outer_batch + inner_batch * matrices.inner_batch;
  }
};

/// One element of the result, as the epilogue sees it.
struct Element {
  const GemmProblem& problem;
  const Tile& tile;
  int row;
  int column;

  /// Knowing that an operand is the same in every row lets the compiler read it once.
  template <class T, bool kVariesByRow>
  NUMWEFT_DEVICE T operand(int index) const {
    const StridedMatrices& from = problem.epilogue_operands[index];
    const i64 down = kVariesByRow ? min(row, problem.m - 1) * from.row : 0;
    return reinterpret_cast<const T*>(
        from.data)[tile.offset_in(from) + down + min(column, problem.n - 1) * from.column];
  }
};

NUMWEFT_DEVICE float epilogue(float sum, const Element& element);

// A warp's results pass through a box in shared memory: 16 rows of 128 bytes, swizzled as TMA does.
constexpr int kBoxRows = 16;
constexpr int kBoxColumns = 128 / kOutputBytes;
constexpr u32 kBoxBytes = kBoxRows * 128;

NUMWEFT_DEVICE u32 box_offset(int row, int byte) { return row * 128 + (byte ^ (row & 7) << 4); }

NUMWEFT_DEVICE u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (kOutputIsBfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return kOutputIsBfloat16 ? narrow_to_bfloat16(low) | u32{narrow_to_bfloat16(high)} << 16
                           : narrow_to_float16(low) | u32{narrow_to_float16(high)} << 16;
#endif
}

/// Runs the epilogue on the sums of one box, which are laid out as tensor cores leave them.
NUMWEFT_DEVICE void finish_box(float* sums, const GemmProblem& problem, const Tile& tile, int row,
                               int column) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < kBoxColumns / 2; ++i) {
    sums[i] = epilogue(sums[i], {problem, tile, row + lane / 4 + (i & 2) * 4,
                                 column + i / 4 * 8 + lane % 4 * 2 + i % 2});
  }
}

NUMWEFT_DEVICE void fill_box(char* box, const float* sums) {
  const int lane = threadIdx.x % 32;
  if constexpr (__CUDA_ARCH__ >= 900 && kOutputBytes == 2) {
    const u32 address = __cvta_generic_to_shared(box);
#pragma unroll
    for (int i = 0; i < 4; ++i, sums += 8) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       address + box_offset(lane % 16, i * 32 + lane / 16 * 16)),
                   "r"(pack_pair(sums[0], sums[1])), "r"(pack_pair(sums[2], sums[3])),
                   "r"(pack_pair(sums[4], sums[5])), "r"(pack_pair(sums[6], sums[7]))
                   : "memory");
    }
  } else {
#pragma unroll
    for (int i = 0; i < kBoxColumns / 2; i += 2) {
      char* to =
          box + box_offset(lane / 4 + (i & 2) * 4, (i / 4 * 8 + lane % 4 * 2) * kOutputBytes);
      if constexpr (kOutputBytes == 2) {
        *reinterpret_cast<u32*>(to) = pack_pair(sums[i], sums[i + 1]);
      } else {
        *reinterpret_cast<float2*>(to) = {sums[i], sums[i + 1]};
      }
    }
  }
}

/// Copies a box to the result, in the widest pieces that the result's alignment allows.
NUMWEFT_DEVICE void drain_box(const char* box, const GemmProblem& problem, const Tile& tile,
                              int row, int column) {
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
    if (row + down < problem.m && column + byte / kOutputBytes < problem.n) {
      *reinterpret_cast<Piece*>(corner + down * problem.c.row * kOutputBytes + byte) = value;
    }
  }
}
