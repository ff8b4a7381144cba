#pragma once

// The product of many rows with quantised weights, on Hopper. Each warp copies its own blocks to
// shared memory, and dequantises them into the registers of wgmma's left operand. TMA loads x,
// which is the right operand. While the products of one box of x run, the next are dequantised.
//
// Besides the constants of weight_results.cuh, the generated source defines kXStages: how many
// boxes of x shared memory holds.

#include "numweft/cuda/hopper.cuh"
#include "weight_results.cuh"

namespace numweft::hopper {
// clang-format off
#define NUMWEFT_SLOTS_FEW "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NUMWEFT_SUMS_FEW(as) NUMWEFT_SUMS_16(as, 0)
#define NUMWEFT_AFTER_FEW "%16, %17", "%18", ", %19, %20", "{%16, %17, %18, %19}, %20", "%21", ", %22"
NUMWEFT_WGMMA(kFloat16, 32, FEW, 16_BIT, "m64n32k16.f32.f16.f16");
NUMWEFT_WGMMA(kBfloat16, 32, FEW, 16_BIT, "m64n32k16.f32.bf16.bf16");
// clang-format on
}  // namespace numweft::hopper

namespace hopper = numweft::hopper;

/// A box of x is a swizzled line of 128 bytes for each row.
constexpr int kBoxDepth = 64;
constexpr int kBoxBytes = 2 * kBoxDepth * kRows;
constexpr int kWarpWeightBytes = kStages * kTiles * kTileStepBytes;

NUMWEFT_DEVICE u32 twice(float x) { return pack_pair<kIsBfloat16>(x, x); }

/// The weights of half a group, rounded to the type of x. Here x lies in its own order, so lane
/// 4p + q needs terms 2q and 2q + 1, and the two that are 8 further on: half of each of two quads.
NUMWEFT_DEVICE void dequantize(u32 (&a)[4], const char* step, u32 group, u32 half) {
  constexpr bool kHasOffset = kLayout.has_offset;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    // The scale has more bits than one 16-bit float holds, so it is applied in two parts.
    const auto [scale, offset] = read_scales(step, row, group, half);
    const u32 high = twice(scale);
    const u32 low =
        twice(scale - (kIsBfloat16 ? __uint_as_float(high << 16) : widen_float16(u16(high))));
    const auto quad = [&](u32 first) {
      return decode_codes(BlockFormat(kFormat),
                          SharedRow{piece_of(step, group), row, first + lane() % 4 / 2},
                          group % kPieceGroups, half);
    };
    const u32 four = __byte_perm(quad(0), quad(2), lane() % 2 == 0 ? 0x5410 : 0x7632);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const u32 codes = code_pair(four, i);
      a[2 * i + row] =
          fma_pairs(codes, high, fma_pairs(codes, low, kHasOffset ? twice(offset) : kPairSigns));
    }
  }
}

/// The rings of buffers in shared memory, and their barriers.
class Pipeline {
 public:
  NUMWEFT_DEVICE Pipeline(const Strip& strip, const hopper::TensorMap& x_map, int first_row,
                          char* shared, u64* barriers)
      : strip_(strip),
        x_map_(x_map),
        first_row_(first_row),
        boxes_(hopper::shared_address(shared)),
        weights_(shared + kXStages * kBoxBytes + warp_across() * kWarpWeightBytes),
        barriers_(hopper::shared_address(barriers)) {
    if (threadIdx.x < kBarriers) {
      const bool is_release = threadIdx.x >= kXStages && threadIdx.x < 2 * kXStages;
      barrier(threadIdx.x).initialize(is_release ? kWarpsAcross : 1);
      hopper::publish_barriers();
    }
    __syncthreads();
  }

  static constexpr int kBarriers = 2 * kXStages + kWarpsAcross * kStages;

  /// These start a copy, unless it would lie past the end. One thread of the block calls the first,
  /// and a whole warp the second.
  NUMWEFT_DEVICE void load_box(u32 box) const {
    const int depth = strip_.begin + box * kBoxDepth;
    if (depth >= strip_.end) return;
    const u32 stage = box % kXStages;
    barrier(kXStages + stage).wait(box / kXStages % 2 ^ 1);
    barrier(stage).arrive_expecting(kBoxBytes);
    hopper::load_box(boxes_ + stage * kBoxBytes, x_map_, {depth, first_row_}, barrier(stage));
  }
  NUMWEFT_DEVICE void load_weights(u32 step) const {
    const int depth = strip_.begin + step * kStepDepth;
    if (lane() != 0 || depth >= strip_.end) return;
    const u32 bytes = min(strip_.end - depth, kStepDepth) / kPieceDepth * kPieceBytes;
    const hopper::Barrier done = weight_barrier(step);
    done.arrive_expecting(kTiles * bytes);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const char* const from = strip_.line_of(strip_.first_column + strip_.column_in_block(tile)) +
                               strip_.offset_of(depth);
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, "
          "[%3];" ::"r"(hopper::shared_address(weights(step) + tile * kTileStepBytes)),
          "l"(from), "r"(bytes), "r"(done.address)
          : "memory");
    }
  }

  NUMWEFT_DEVICE hopper::Descriptor wait_for_box(u32 box) const {
    barrier(box % kXStages).wait(box / kXStages % 2);
    return hopper::Descriptor::at(boxes_ + box % kXStages * kBoxBytes);
  }
  NUMWEFT_DEVICE void release_box(u32 box) const {
    if (lane() == 0) barrier(kXStages + box % kXStages).arrive();
  }
  NUMWEFT_DEVICE const char* wait_for_weights(u32 step) const {
    weight_barrier(step).wait(step / kStages % 2);
    return weights(step);
  }

 private:
  NUMWEFT_DEVICE hopper::Barrier barrier(u32 i) const { return {barriers_ + 8 * i}; }
  NUMWEFT_DEVICE hopper::Barrier weight_barrier(u32 step) const {
    return barrier(2 * kXStages + warp_across() * kStages + step % kStages);
  }
  NUMWEFT_DEVICE const char* weights(u32 step) const {
    return weights_ + step % kStages * (kTiles * kTileStepBytes);
  }

  const Strip& strip_;
  const hopper::TensorMap& x_map_;
  int first_row_;
  hopper::SharedAddress boxes_;
  const char* weights_;
  hopper::SharedAddress barriers_;
};

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    weight_wgmma(const __grid_constant__ WeightProblem problem,
                 const __grid_constant__ hopper::TensorMap x_map) {
  using Product =
      hopper::Wgmma<kIsBfloat16 ? hopper::Input::kBfloat16 : hopper::Input::kFloat16, kRows>;
  /// A box is refilled this many boxes after its use, so that the warpgroups need not keep in step.
  constexpr int kLag = 2;
  extern __shared__ uint4 shared_chunks[];
  __shared__ u64 barriers[Pipeline::kBarriers];
  char* const shared =
      reinterpret_cast<char*>(shared_chunks) + (-hopper::shared_address(shared_chunks) & 1023);
  const int first_row = slot_of_block(problem) * kRows;
  const Strip strip(problem, 0, problem.k);
  if (threadIdx.x == 0) hopper::prefetch(x_map);
  const Pipeline pipeline(strip, x_map, first_row, shared, barriers);
  start_loading(problem, [&] {
    for (int step = 0; step < kStages; ++step) pipeline.load_weights(step);
  });
  for (int box = 0; threadIdx.x == 0 && box < kXStages - kLag; ++box) pipeline.load_box(box);

  Sums sums = {};
  constexpr int kStepBoxes = kStepDepth / kBoxDepth;
  u32 a[2][4 * kTiles][4];
  const auto prepare = [&](const char* step, int box) {
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      u32(&fragment)[4] = a[box % 2][i];
      dequantize(fragment, step + i % kTiles * kTileStepBytes, 2 * box + i / kTiles / 2,
                 i / kTiles % 2);
      hopper::acquire(fragment);
    }
  };
  const u32 boxes = (strip.end - strip.begin) / kBoxDepth;
  const char* weights = nullptr;
  if (boxes > 0) prepare(weights = pipeline.wait_for_weights(0), 0);
  for (u32 step = 0, box = 0; box < boxes; ++step) {
#pragma unroll
    for (int turn = 0; turn < kStepBoxes; ++turn) {
      if (box == boxes) break;
      const hopper::Descriptor x = pipeline.wait_for_box(box);
      __syncwarp();
      hopper::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i)
        Product::multiply(sums[i % kTiles], a[turn % 2][i], x + 32 * (i / kTiles), true);
      hopper::wgmma_commit();
      // The warps take turns to ask for a box, so that none falls behind.
      if (threadIdx.x == box % kWarpsAcross * 32) pipeline.load_box(box + kXStages - kLag);
      if (turn + 1 == kStepBoxes) {
        pipeline.load_weights(step + kStages);
        if (box + 1 < boxes) weights = pipeline.wait_for_weights(step + 1);
      }
      __syncwarp();
      // After the last box, this makes weights that are never used.
      prepare(weights, (turn + 1) % kStepBoxes);
      hopper::wgmma_wait<0>();
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) hopper::acquire(sums[tile]);
      pipeline.release_box(box++);
    }
  }
  strip.finish(sums, first_row, min(problem.m - first_row, kRows), shared);
}
