#pragma once

// Where a tile lies, and what its epilogue sees. After it includes this file, the generated source
// defines `epilogue` and `is_bad_offset`. Before, it defines the kernel's constants:
//
//   kRows, kColumns, kDepth   a block's tile of c, and how much of k it takes in a step
//   kStages, kThreads         the steps that shared memory holds, and the threads of a block
//   kCluster, kClusterAcross  the blocks of a cluster, and how many of them lie side by side. TMA
//                             multicasts a tile of a to those, and a tile of b down the others
//   kIsSwapped                whether c is the transpose of the result, and so has adjacent rows
//   kPingPong, kUsesStreamK   Hopper's schedules: see wgmma_gemm.cuh and stream_k.cuh
//   kTeamDown, kTeamAcross    the warps that share a tile of the compact kernel
//   kAIsOneRun, kBIsOneRun    whether that kernel copies a step of the operand as one run of memory
//   Factor                    the type of the elements that the kernel reads
//   NUMWEFT_INPUT             the `hopper::Input` that is multiplied; likewise kInputIsBfloat16
//   NUMWEFT_SPLIT             the `Split` that cuts float32 into parts: see float32_parts.cuh
//   kPromotes                 whether partial sums leave the tensor cores after each step
//   kAIsKMajor, kBIsKMajor    whether the operand is contiguous along k
//   kWholeChunks              whether the operands' lines are aligned multiples of 16 bytes
//   kIsGrouped, GroupEnd      a grouped GEMM, and the type of its offsets
//   kGroupsDepth              whether such offsets cut k instead, as in its weight gradient
//   kScalesBlocks             whether each step's partial sums are scaled as they are promoted
//   kIsSparse                 whether a is in the 2:4 format
//   Sum, Output               the types of the accumulator and of c; likewise kOutputBytes and
//                             kOutputIsBfloat16
//   kStoreBytes               the widest store that is aligned everywhere in c
//   kEpilogueOperands         how many of the epilogue's inputs are matrices; the rest are scalars
//   kVariesByRow, kVariesByColumn, kIsAdjacent, kVectorOperandBytes
//                             how those matrices lie: see `EpilogueLayout`

#include "gemm_problem.cuh"
#include "operand_parts.cuh"
#include "prelude.cuh"

using numweft::cuda::GemmProblem;
using numweft::cuda::Groups;
using numweft::cuda::StridedMatrices;

constexpr int kClusterDown = kCluster / kClusterAcross;
constexpr bool kHasGroups = kIsGrouped || kGroupsDepth;

NUMWEFT_DEVICE i64 given_end(const Groups& groups, int group) {
  return reinterpret_cast<const GroupEnd*>(groups.ends)[group * groups.stride];
}

/// Where a group begins, clamped to the range from 0 to `limit`.
NUMWEFT_DEVICE int start_of_group(const Groups& groups, int group, int limit) {
  return group == 0 ? 0 : int(min(max(given_end(groups, group - 1), 0LL), i64{limit}));
}

NUMWEFT_DEVICE bool is_bad_offset(i64 offset, i64 previous, i64 rows);

/// Reports the first bad offset to the host. One thread of a grouped product calls it.
NUMWEFT_DEVICE void check_groups(const GemmProblem& problem) {
  const Groups& groups = problem.groups;
  i64 bad_offset = groups.follows_zero && given_end(groups, -1) != 0 ? 1 : 0;
  i64 before = 0;
#pragma unroll 8
  for (int group = 0; group < groups.count; ++group) {
    const i64 end = given_end(groups, group);
    if (bad_offset == 0 && is_bad_offset(end, before, kGroupsDepth ? problem.k : problem.m))
      bad_offset = group + 1 + groups.follows_zero;
    before = end;
  }
  *groups.bad_offset = bad_offset;
}

struct Tile {
  int outer_batch;
  int inner_batch;
  int row;
  int column;
  int row_end;
  int depth_begin;
  int depth_end;
  /// Whether it lies after the last group or in an empty one, where the sums are zeros.
  bool is_spare = false;

  Tile() = default;

  NUMWEFT_DEVICE Tile(const GemmProblem& problem, u32 index, int cluster_rank) {
    constexpr u32 kBand = numweft::cuda::kBandRows / (kRows * kClusterDown);
    u32 matrix = index;
    const u32 rest = take_digit(matrix, problem.tile_columns);
    const u32 rows_before = take_digit(matrix, problem.tile_rows);
    const u32 first_row = rows_before / kBand * kBand;
    const u32 in_band = rows_before % kBand * problem.tile_columns.value + rest;
    const bool is_last = first_row + kBand >= problem.tile_rows.value;
    const u32 tile_column = is_last ? in_band / problem.last_band : in_band / kBand;
    const int tile_row = first_row + (is_last ? in_band % problem.last_band : in_band % kBand);
    inner_batch = take_digit(matrix, problem.inner_batch);
    outer_batch = matrix;
    row = (tile_row * kClusterDown + cluster_rank % kClusterDown) * kRows;
    column = (tile_column * kClusterAcross + cluster_rank / kClusterDown) * kColumns;
    row_end = problem.m;
    depth_begin = outer_batch * problem.split_step;
    depth_end = min(depth_begin + problem.split_length, problem.k);
    if constexpr (kIsGrouped) move_to_group(problem, tile_row);
    if constexpr (kGroupsDepth) {
      depth_begin = start_of_group(problem.groups, inner_batch, problem.k);
      depth_end = max(depth_begin, start_of_group(problem.groups, inner_batch + 1, problem.k));
      is_spare = depth_end == depth_begin;
    }
  }

  /// For a product without groups whose tiles are too small for bands to matter.
  NUMWEFT_DEVICE static Tile in_row_order(const GemmProblem& problem, u32 index) {
    Tile tile;
    tile.column = take_digit(index, problem.tile_columns) * kColumns;
    tile.row = take_digit(index, problem.tile_rows) * kRows;
    tile.inner_batch = take_digit(index, problem.inner_batch);
    tile.outer_batch = index;
    tile.row_end = problem.m;
    tile.depth_begin = tile.outer_batch * problem.split_step;
    tile.depth_end = min(tile.depth_begin + problem.split_length, problem.k);
    return tile;
  }

  /// Group g owns the tile rows from (its first row / kRows + g) on. That leaves every group enough
  /// of them, and a binary search finds the group without a prefix sum. A tile that its group does
  /// not need has no steps.
  NUMWEFT_DEVICE void move_to_group(const GemmProblem& problem, int tile_row) {
    const auto first_row = [&](int group) {
      return start_of_group(problem.groups, group, problem.m);
    };
    const int count = problem.groups.count;
    int group = 0;
    for (int step = 1 << (31 - __clz(count)); step > 0; step /= 2) {
      const int further = group + step;
      if (further <= count && first_row(further) / kRows + further <= tile_row) group = further;
    }
    is_spare = group == count;
    inner_batch = min(group, count - 1);
    row = (tile_row - group) * kRows + first_row(group) % kRows;
    if (!is_spare) row_end = first_row(group + 1);
    if (row >= row_end) depth_end = 0;
  }

  NUMWEFT_DEVICE int steps() const { return (depth_end - depth_begin + kDepth - 1) / kDepth; }

  NUMWEFT_DEVICE i64 offset_in(const StridedMatrices& matrices) const {
    return outer_batch * matrices.outer_batch + inner_batch * matrices.inner_batch;
  }
};

/// The start of a kernel that is not persistent, in which each block has one tile.
NUMWEFT_DEVICE Tile start_only_tile(const GemmProblem& problem) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (kHasGroups && blockIdx.x == 0 && threadIdx.x == 0) check_groups(problem);
  __syncwarp();
  return Tile(problem, blockIdx.x, 0);
}

/// Reads the 2:4 metadata of a warp's 16 rows: a word for each thread and step.
class SparseMetadata {
 public:
  SparseMetadata() = default;
  NUMWEFT_DEVICE SparseMetadata(const GemmProblem& problem, const Tile& tile, int row) {
    const i64 block = min(row, problem.m - 1) / 16;
    word_ = problem.metadata + (block * ((problem.k + 63) / 64) + tile.depth_begin / 64) * 32 +
            threadIdx.x % 32;
    coming_ = *word_;
  }

  /// This step's word. The next one is loaded while that is in use.
  NUMWEFT_DEVICE u32 take(int steps_after) {
    constexpr int kAhead = 4;
    const u32 taken = coming_;
    if (steps_after > 0) coming_ = *(word_ += 32);
    if (steps_after > kAhead) asm volatile("prefetch.global.L1 [%0];" ::"l"(word_ + 32 * kAhead));
    return taken;
  }

 private:
  const u32* word_;
  u32 coming_;
};

/// One element of the result, as the epilogue sees it.
struct Element {
  const GemmProblem& problem;
  const Tile& tile;
  int row;
  int column;

  /// Input `kIndex` of the epilogue, not counting the sum.
  template <class T, int kIndex>
  NUMWEFT_DEVICE T input() const {
    if constexpr (kIndex < kEpilogueOperands) {
      return operand<T, kIndex>();
    } else {
      return bit_cast<T>(problem.epilogue_scalars[kIndex - kEpilogueOperands]);
    }
  }

  /// Knowing that an operand is the same in every row or column lets the compiler read it once, and
  /// knowing that its columns are adjacent, and that no box crosses the last, spares it an address
  /// for each.
  template <class T, int kIndex>
  NUMWEFT_DEVICE T operand() const {
    constexpr u32 kBit = 1U << kIndex;
    const StridedMatrices& from = problem.epilogue_operands[kIndex];
    const i64 down = kVariesByRow & kBit ? min(row, problem.m - 1) * from.row : 0;
    const T* const line = reinterpret_cast<const T*>(from.data) + tile.offset_in(from) + down;
    if (kIsAdjacent & kBit) return line[column];
    const i64 across = kVariesByColumn & kBit ? min(column, problem.n - 1) * from.column : 0;
    return line[across];
  }
};

NUMWEFT_DEVICE Sum epilogue(Sum sum, const Element& element);

NUMWEFT_DEVICE Sum finish(Sum sum, const Element& element) {
  return epilogue(kHasGroups && element.tile.is_spare ? 0 : sum, element);
}

/// Brings what the epilogue will read in every row, or in every column, into the L1 cache. A whole
/// warp calls it.
NUMWEFT_DEVICE void prefetch_operands(const GemmProblem& problem, const Tile& tile) {
  const int row = min(tile.row + int(threadIdx.x % 32) * kRows / 32, problem.m - 1);
  const int column = min(tile.column + int(threadIdx.x % 32) * kColumns / 32, problem.n - 1);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int bytes = kVectorOperandBytes >> 4 * i & 15;
    const StridedMatrices& from = problem.epilogue_operands[i];
    if (bytes == 0) continue;
    asm volatile("prefetch.global.L1 [%0];" ::"l"(
        from.data + (tile.offset_in(from) + row * from.row + column * from.column) * bytes));
  }
}
