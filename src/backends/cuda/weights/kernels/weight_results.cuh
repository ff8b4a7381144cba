#pragma once

// What the kernels for products with weights share: their split of k, and how their sums become
// results. After it includes a kernel, the generated source defines `epilogue`. Before, it defines
// the constants of weight_fragments.cuh, and:
//
//   kRows             the rows of x that a block takes at once, a multiple of 8
//   kParts            3 if each row of float32 comes as three rows of bfloat16, or else 1
//   kTiles            the tiles of 16 columns that a warp takes
//   kWarpsAcross      the warps that take different columns, and share x
//   kWarpsDeep        the warps that take turns along k
//   kSplits           split-K: the blocks of a cluster, which share out k. It needs sm_90
//   kStages           how many steps shared memory holds
//   kResidentBlocks   how many blocks should fit a multiprocessor
//   kStoreRun         how many adjacent results a thread stores at once
//   kIsGrouped, Output, kOutputIsBfloat16, kEpilogueOperands
//                     as in gemm_tile.cuh

#include "weight_fragments.cuh"
#include "weight_problem.cuh"

using numweft::cuda::StridedMatrices;
using numweft::cuda::WeightProblem;

constexpr int kThreads = 32 * kWarpsAcross * kWarpsDeep;
constexpr int kColumns = kWeightTileRows * kTiles * kWarpsAcross;

/// A lane has, for each tile, rows 8j + 2q and the next of its first column in sums[4j] and
/// sums[4j + 1], and then the same of its second column.
using Sums = float[kTiles][kRows / 2];

struct Element {
  const WeightProblem& problem;
  int row;
  int column;

  /// Input `kIndex` of the epilogue, not counting the sum.
  template <class T, int kIndex>
  NUMWEFT_DEVICE T input() const {
    if constexpr (kIndex < kEpilogueOperands) {
      const StridedMatrices& from = problem.epilogue_operands[kIndex];
      return reinterpret_cast<const T*>(from.data)[row * from.row + column * from.column];
    } else {
      return bit_cast<T>(problem.epilogue_scalars[kIndex - kEpilogueOperands]);
    }
  }
};

NUMWEFT_DEVICE float epilogue(float sum, const Element& element);

NUMWEFT_DEVICE int warp_across() { return threadIdx.x / 32 % kWarpsAcross; }
NUMWEFT_DEVICE int warp_deep() { return kWarpsDeep == 1 ? 0 : threadIdx.x / 32 / kWarpsAcross; }
/// The blocks of a run of columns are adjacent, since they read the same weights.
NUMWEFT_DEVICE int slot_of_block(const WeightProblem& problem) {
  return (blockIdx.x - problem.first_block) / kSplits % problem.slots;
}

/// Starts the first copies of weights, before earlier kernels have ended if none of them writes the
/// weights. Memory then stays busy between two products.
template <class Start>
NUMWEFT_DEVICE void start_loading(const WeightProblem& problem, const Start& start) {
  let_next_kernel_start();
  if (!problem.weights_are_settled) wait_for_earlier_kernels();
  start();
  wait_for_earlier_kernels();
}

/// One block's columns, and its share of k, from `begin` to `end`.
struct Strip {
  static constexpr int kWeightBytes = kIsQuantized ? 4 : kStored == Stored::kAsX ? 2 : 1;
  const WeightProblem& problem;
  const char* weights;
  int first_column;
  int begin;
  int end;

  NUMWEFT_DEVICE Strip(const WeightProblem& whole, int group, int k)
      : problem(whole),
        weights(whole.weights.data + group * whole.weights.inner_batch * kWeightBytes),
        first_column((blockIdx.x - whole.first_block) / kSplits / whole.slots * kColumns) {
    const int share = (k + kSplits * kStepDepth - 1) / (kSplits * kStepDepth) * kStepDepth;
    begin = min(int(blockIdx.x % kSplits) * share, k);
    end = min(begin + share, k);
  }

  /// The first of this lane's two columns in a tile, counted from the block's first.
  static NUMWEFT_DEVICE int column_in_block(int tile) {
    return (warp_across() * kTiles + tile) * kWeightTileRows + lane() / 4 * 2;
  }
  /// The tile, or the plain row, that has the weights of a column. Past the last, it is the last.
  NUMWEFT_DEVICE const char* line_of(int column) const {
    const u32 line = u32(min(column, problem.n - 1)) / (kIsQuantized ? kWeightTileRows : 1);
    return weights + line * problem.weights.row * kWeightBytes;
  }
  static NUMWEFT_DEVICE i64 offset_of(int depth) {
    return i64(u32(depth) / kPieceDepth) * kPieceBytes;
  }

  /// Adds the sums of the warps and blocks that shared k, in a fixed order, and stores the results.
  /// They pass through `shared`, whatever that held before.
  NUMWEFT_DEVICE void finish(const Sums& sums, int first_row, int rows, char* shared) const {
    float* const partial = reinterpret_cast<float*>(shared);
    __syncthreads();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) {
        const int row = i / 2 * 8 + lane() % 4 * 2 + i % 2;
        const float* const sum = sums[tile] + i / 2 * 4 + i % 2;
        if (row < rows)
          store<2>(partial + (warp_deep() * rows + row) * kSumsPitch + column_in_block(tile),
                   Pack<float, 2>{sum[0], sum[2]});
      }
    }
    sync_splits();
#pragma unroll 2
    for (u32 i = (blockIdx.x % kSplits * kThreads + threadIdx.x) * kStoreRun;
         i < rows / kParts * kColumns; i += kSplits * kThreads * kStoreRun) {
      if (first_column + i % kColumns < problem.n)
        store_run(partial, first_row, rows, i / kColumns, i % kColumns);
    }
    if (kIsGrouped || kSplits > 1) sync_splits();
  }

 private:
  /// The padding keeps the lanes of a store in different banks.
  static constexpr int kSumsPitch = kColumns + 8;

  static NUMWEFT_DEVICE void sync_splits() {
    if constexpr (kSplits > 1) {
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    } else {
      __syncthreads();
    }
  }

  NUMWEFT_DEVICE void store_run(const float* partial, int first_row, int rows, int row,
                                int column) const {
    float totals[kStoreRun] = {};
#pragma unroll
    for (int part = 0; part < kSplits * kWarpsDeep * kParts; ++part) {
      const int line = part / kParts % kWarpsDeep * rows + row * kParts + part % kParts;
      const float* from = partial + line * kSumsPitch + column;
      // This is the same place in the shared memory of another block.
      if constexpr (kSplits > 1)
        asm("mapa.u64 %0, %0, %1;" : "+l"(from) : "r"(part / kParts / kWarpsDeep));
      const Pack<float, kStoreRun> run = load<kStoreRun>(from);
#pragma unroll
      for (int i = 0; i < kStoreRun; ++i) totals[i] += run.lanes[i];
    }
    row += first_row / kParts;
    column += first_column;
    Pack<Output, kStoreRun> results;
#pragma unroll
    for (int i = 0; i < kStoreRun; ++i) {
      const float value = epilogue(totals[i], {problem, row, column + i});
      if constexpr (sizeof(Output) == 4) {
        results.lanes[i] = value;
      } else {
        results.lanes[i] = kOutputIsBfloat16 ? narrow_to_bfloat16(value) : narrow_to_float16(value);
      }
    }
    store<kStoreRun>(reinterpret_cast<Output*>(problem.c.data) + row * problem.c.row + column,
                     results);
  }
};
