#pragma once

// The product of a few rows with quantised, narrow or plain weights, on the tensor cores of sm_80
// and later. It is bound by reading the weights, so each warp streams its own through a ring in
// shared memory, and waits for no other unless they share x. The weights are the left operand of
// `mma`, whose other side is only 8 wide. Codes are multiplied as they are, and each group's sum is
// then scaled in float32.
//
// One launch may hold `kProblems` products that do not depend on each other.

#include "weight_results.cuh"

using numweft::cuda::WeightProblems;

/// The parts of a row of float32 stay in one block.
constexpr int kBlockRows = kRows / kParts * kParts;
constexpr int kRoundDepth = kWarpsDeep * kStepDepth;
/// A stage holds a step of each tile of the warps that share x, and then their rows of x. Those are
/// padded so that the lanes of a load are in different banks.
constexpr int kStageWeightBytes = kWarpsAcross * kTiles * kTileStepBytes;
constexpr int kXPitch = 2 * kStepDepth + (kIsQuantized ? 32 : kPieceGroups == 1 ? 64 : 16);
/// Where in a stage a lane finds its terms, in each run of eight rows of x.
using XOffsets = int[kRows / 8];

/// Starts a copy of 16 bytes, or of zeros. It has no cache hint, with which a kernel has been seen
/// to stop at an illegal instruction.
NUMWEFT_DEVICE void copy_chunk(u32 to, const char* from, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(exists ? 16 : 0)
               : "memory");
}

/// Copies a warp's steps, one after another. Past the end of k, both operands are zeros.
class StepLoader {
 public:
  NUMWEFT_DEVICE StepLoader(const Strip& strip, int first_row, int rows)
      : x_stride_(2 * kXRowsAtOnce * strip.problem.x.row),
        weight_stride_(kPlainRowsAtOnce * strip.problem.weights.row * Strip::kWeightBytes),
        rows_(rows - x_row()) {
    const int depth = strip.begin + warp_deep() * kStepDepth;
    weights_left_ = x_left_ = strip.end - depth;
    x_ = strip.problem.x.data +
         2 * ((first_row + x_row()) * strip.problem.x.row + (depth + x_term()));
    const int column = strip.first_column + warp_across() * kTiles * kWeightTileRows + plain_row();
    columns_ = strip.problem.n - column;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile)
      weights_[tile] =
          strip.line_of(column + tile * kWeightTileRows) + strip.offset_of(depth) + weight_byte();
  }

  /// Each of these two takes its operand's next step.
  NUMWEFT_DEVICE void load_weights(u32 stage) {
    if (weights_left_ >= kStepDepth) {
      copy_weights<true>(stage);
    } else if (weights_left_ > 0) {
      copy_weights<false>(stage);
    }
    weights_left_ -= kRoundDepth;
#pragma unroll
    for (const char*& weights : weights_) weights += kWarpsDeep * kStepBytes;
  }

  /// It closes a group of copies, even if there is nothing left to copy.
  NUMWEFT_DEVICE void load_x(u32 stage) {
    const u32 to = stage + kStageWeightBytes + x_row() * kXPitch + 2 * x_term();
    const char* from = x_;
#pragma unroll
    for (int i = 0; i < kRows; i += kXRowsAtOnce, from += x_stride_) {
      if (i >= rows_ || x_left_ <= 0) break;
      copy_chunk(to + i * kXPitch, from, x_term() < x_left_);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    x_left_ -= kRoundDepth;
    x_ += 2 * kRoundDepth;
  }

 private:
  static constexpr int kXChunks = kStepDepth / 8;
  static constexpr int kXRowsAtOnce = 32 * kWarpsAcross / kXChunks;
  /// The lanes that copy one tile, or one plain row.
  static constexpr int kLineLanes = kIsQuantized ? 32 : kStepBytes / 16;
  static constexpr int kPlainRowsAtOnce = 32 / kLineLanes;

  static NUMWEFT_DEVICE int x_term() { return threadIdx.x % kXChunks * 8; }
  static NUMWEFT_DEVICE int x_row() { return threadIdx.x % (32 * kWarpsAcross) / kXChunks; }
  static NUMWEFT_DEVICE int plain_row() { return lane() / kLineLanes; }
  static NUMWEFT_DEVICE int weight_byte() { return threadIdx.x % kLineLanes * 16; }

  template <bool kIsWhole>
  NUMWEFT_DEVICE void copy_weights(u32 stage) const {
    const int bytes = weights_left_ / kPieceDepth * kPieceBytes - weight_byte();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const u32 to = stage + (warp_across() * kTiles + tile) * kTileStepBytes +
                     plain_row() * kPlainPitch + weight_byte();
      if constexpr (kIsQuantized) {
#pragma unroll
        for (int i = 0; i < kStepBytes; i += 512) {
          if (i + weight_byte() < kStepBytes)
            copy_chunk(to + i, weights_[tile] + i, kIsWhole || i < bytes);
        }
      } else {
        const char* from = weights_[tile];
#pragma unroll
        for (int i = 0; i < kWeightTileRows; i += kPlainRowsAtOnce, from += weight_stride_) {
          if (tile * kWeightTileRows + i < columns_)
            copy_chunk(to + i * kPlainPitch, from, kIsWhole || bytes > 0);
        }
      }
    }
  }

  const char* weights_[kTiles];
  const char* x_;
  i64 x_stride_;
  i64 weight_stride_;
  /// How much of each dimension lies beyond this thread's first chunk of the next step.
  int rows_;
  int columns_;
  int weights_left_;
  int x_left_;
};

NUMWEFT_DEVICE void add_group(Sums& sums, const char* stage, int group, const XOffsets& x_offsets) {
  constexpr bool kScalesHalves = kLayout.scales_halves;
  constexpr bool kHasOffset = kIsQuantized && kLayout.has_offset;
  u32 a[kTiles][2][4];
  BlockScales<float> scales[kTiles][2][2];
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const char* const step = stage + (warp_across() * kTiles + i / 2) * kTileStepBytes;
    read_weights(a[i / 2][i % 2], step, group, i % 2);
    for (int row = 0; row < 2; ++row)
      scales[i / 2][i % 2][row] = read_scales(step, row, group, i % 2);
  }
#pragma unroll
  for (int j = 0; j < kRows / 8; ++j) {
    const char* const terms = stage + x_offsets[j] + 2 * first_term(group, 0, 0);
    Pack<uint2, 2> b;
    if constexpr (kIsQuantized) {
      for (int half = 0; half < 2; ++half)
        b.lanes[half] = *reinterpret_cast<const uint2*>(terms + 2 * first_term(0, half, 0));
    } else {
      b = bit_cast<Pack<uint2, 2>>(*reinterpret_cast<const uint4*>(terms));
    }
    // An offset multiplies the total of x, which a matrix of ones gives in the layout of the sums.
    float totals[4] = {};
    if constexpr (kHasOffset) {
      constexpr u32 kOne = pair_of(1);
      for (const uint2 half : b.lanes)
        multiply_add<kIsBfloat16>(totals, {kOne, kOne, kOne, kOne}, half.x, half.y);
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float* const sum = sums[tile] + 4 * j;
      float dots[4] = {};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        multiply_add<kIsBfloat16>(kIsQuantized ? dots : sum, a[tile][half], b.lanes[half].x,
                                  b.lanes[half].y);
        if (kIsQuantized && (half == 1 || kScalesHalves)) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const auto [scale, offset] = scales[tile][half][i / 2];
            sum[i] = fmaf(dots[i], scale, kHasOffset ? fmaf(totals[i], offset, sum[i]) : sum[i]);
            dots[i] = 0;
          }
        }
      }
    }
  }
}

NUMWEFT_DEVICE void sync_warps_across() {
  if constexpr (kWarpsAcross == 1) {
    __syncwarp();
  } else {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warp_deep()), "n"(32 * kWarpsAcross) : "memory");
  }
}

NUMWEFT_DEVICE void multiply(const Strip& strip, int first_row, int rows, char* shared) {
  // Only rows that exist take shared memory. The others read the last, and are never stored.
  const int stage_bytes = kStageWeightBytes + rows * kXPitch;
  const int first_stage = warp_deep() * kStages * stage_bytes;
  const int last_stage = first_stage + (kStages - 1) * stage_bytes;
  const u32 base = u32(__cvta_generic_to_shared(shared));
  XOffsets x_offsets;
#pragma unroll
  for (int j = 0; j < kRows / 8; ++j)
    x_offsets[j] = kStageWeightBytes + min(8 * j + lane() / 4, rows - 1) * kXPitch +
                   2 * first_term(0, 0, lane() % 4);
  StepLoader loader(strip, first_row, rows);
  Sums sums = {};

  // The first group of copies has the weights of all these stages.
  start_loading(strip.problem, [&] {
#pragma unroll 1
    for (int stage = first_stage; stage < last_stage; stage += stage_bytes)
      loader.load_weights(base + stage);
  });
#pragma unroll 1
  for (int stage = first_stage; stage < last_stage; stage += stage_bytes)
    loader.load_x(base + stage);
  int stage = first_stage;
  int spare = last_stage;
#pragma unroll 1
  for (int depth = strip.begin + warp_deep() * kStepDepth; depth < strip.end;
       depth += kRoundDepth) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    sync_warps_across();
    loader.load_weights(base + spare);
    loader.load_x(base + spare);
#pragma unroll
    for (int group = 0; group < kStepGroups; ++group)
      add_group(sums, shared + stage, group, x_offsets);
    spare = stage;
    stage = stage == last_stage ? first_stage : stage + stage_bytes;
  }
  strip.finish(sums, first_row, rows, shared);
}

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    weight_gemm(const __grid_constant__ WeightProblems<kProblems> problems) {
  extern __shared__ uint4 shared_chunks[];
  char* const shared = reinterpret_cast<char*>(shared_chunks);
  int which = 0;
#pragma unroll
  for (int i = 1; i < kProblems; ++i) which += blockIdx.x >= problems.each[i].first_block;
  const WeightProblem& problem = problems.each[which];
  const int slot = slot_of_block(problem);
  if constexpr (kIsGrouped) {
    wait_for_earlier_kernels();
    const auto end_of = [&](int group) {
      return group < 0 ? 0
             : group + 1 < problem.slots
                 ? min(max(problem.group_ends[group], 0), problem.m / kParts) * kParts
                 : problem.m;
    };
    const int end = end_of(slot);
    const Strip strip(problem, slot, slot + 1 < problem.slots ? problem.k : 0);
    for (int row = end_of(slot - 1); row < end; row += kBlockRows) {
      multiply(strip, row, min(end - row, kBlockRows), shared);
    }
  } else {
    const Strip strip(problem, 0, problem.k);
    multiply(strip, slot * kBlockRows, min(problem.m - slot * kBlockRows, kBlockRows), shared);
  }
}
