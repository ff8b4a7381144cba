#pragma once

// Convolutions on Hopper, with the persistent, warp-specialised schedule of wgmma_gemm.cuh. TMA's
// im2col mode reads patches straight from the channels-last source, with zeros for its padding.

#include "conv/column_moments.cuh"
#include "conv/conv_tile.cuh"
#include "wgmma_pipeline.cuh"

/// Loads 64 channels of a run of pixels, each moved by `shift` from its corner.
NUMWEFT_DEVICE void load_patches(SharedAddress to, const TensorMap& map, int channel,
                                 const int (&corner)[3], int image, const int (&shift)[3],
                                 Barrier full) {
#define NUMWEFT_LOAD_PATCHES(rank, operands)                                                       \
  asm volatile(                                                                                    \
      "cp.async.bulk.tensor." rank                                                                 \
      ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], " operands ";" ::"r"(to), \
      "l"(&map), "r"(full.address), "r"(channel), "r"(corner[2]), "r"(corner[1]), "r"(corner[0]),  \
      "r"(image), "h"(u16(shift[2])), "h"(u16(shift[1])), "h"(u16(shift[0]))                       \
      : "memory")
  if constexpr (kRank == 1) {
    NUMWEFT_LOAD_PATCHES("3d", "[%1, {%3, %4, %7}], [%2], {%8}");
  } else if constexpr (kRank == 2) {
    NUMWEFT_LOAD_PATCHES("4d", "[%1, {%3, %4, %5, %7}], [%2], {%8, %9}");
  } else {
    NUMWEFT_LOAD_PATCHES("5d", "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}");
  }
}

/// Waits until the stage is free, and announces how many lines will be loaded into it.
NUMWEFT_DEVICE void open_stage(const Ring& ring, int lines) {
  ring.empty().wait(ring.phase ^ 1);
  ring.full().arrive_expecting(lines * 128);
}

/// The filters' tensor map has the coordinates channel, filter, tap, and then part and group.
NUMWEFT_DEVICE void load_tile_of_pixels(Ring& ring, const ConvProblem& problem, const Tile& tile,
                                        const TensorMap& source, const TensorMap& filters,
                                        int parts) {
  const Pixel pixel(problem, tile.row);
  const int corner[3]{pixel.corner(problem, 0), pixel.corner(problem, 1), pixel.corner(problem, 2)};
  const int first_channel = tile.group * int(problem.source.group);
  const int blocks = min(kColumns, problem.result_channels - tile.column + 63) / 64;
  TapCounter counter(problem, tile);
#pragma unroll 1
  for (int step = 0; step < tile.steps; ++step, counter.advance()) {
    int shift[3]{};
#pragma unroll
    for (int d = kFirstAxis; d < 3; ++d) shift[d] = counter.shift(d);
#pragma unroll 1
    for (int part = 0; part < parts; ++part, ring.advance()) {
      open_stage(ring, kRows + (kBIsKMajor ? problem.filter_lines : 64 * blocks));
      load_patches(ring.a(), source, first_channel + counter.channel, corner,
                   pixel.image + part * problem.batch, shift, ring.full());
      const int matrix = part * problem.groups.value + tile.group;
      if constexpr (kBIsKMajor) {
        hopper::load_box(ring.b(), filters, {counter.channel, tile.column, counter.tap(), matrix},
                         ring.full());
      } else {
#pragma unroll
        for (int i = 0; i < kColumns / 64; ++i) {
          if (i >= blocks) break;
          hopper::load_box(ring.b() + i * kBlockBytes, filters,
                           {tile.column + 64 * i, counter.channel, counter.tap(), matrix},
                           ring.full());
        }
      }
    }
  }
}

/// The cotangent's tensor map has the coordinates filter, pixel, group and part. Blocks outside the
/// result are not loaded, since their sums are never stored.
NUMWEFT_DEVICE void load_tile_of_filters(Ring& ring, const ConvProblem& problem, const Tile& tile,
                                         const TensorMap& source, const TensorMap& cotangent,
                                         int parts) {
  const int row_blocks = min(kRows, problem.result_channels - tile.row + 63) / 64;
  int blocks = row_blocks;
  TapBlock columns[kColumns / 64];
#pragma unroll
  for (int i = 0; i < kColumns / 64; ++i) {
    columns[i] = {problem, tile.column + 64 * i};
    columns[i].channel += tile.group * int(problem.source.group);
#pragma unroll
    for (int d = kFirstAxis; d < 3; ++d) columns[i].tap[d] *= problem.axes[d].dilation;
    blocks += columns[i].exists;
  }
#pragma unroll 1
  for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step) {
    const Pixel pixel(problem, 64 * step);
    const int corner[3]{pixel.corner(problem, 0), pixel.corner(problem, 1),
                        pixel.corner(problem, 2)};
#pragma unroll 1
    for (int part = 0; part < parts; ++part, ring.advance()) {
      open_stage(ring, 64 * blocks);
#pragma unroll
      for (int i = 0; i < kRows / 64; ++i) {
        if (i >= row_blocks) break;
        hopper::load_box(ring.a() + i * kBlockBytes, cotangent,
                         {tile.row + 64 * i, 64 * step, tile.group, part}, ring.full());
      }
#pragma unroll
      for (int i = 0; i < kColumns / 64; ++i) {
        if (!columns[i].exists) break;
        load_patches(ring.b() + i * kBlockBytes, source, columns[i].channel, corner,
                     pixel.image + part * problem.batch, columns[i].tap, ring.full());
      }
    }
  }
}

NUMWEFT_DEVICE void produce(Ring ring, const ConvProblem& problem, const TensorMap& source,
                            const TensorMap& dense) {
  wait_for_earlier_kernels();
  const int parts = parts_in_use(has_scaled_parts(problem.ranges));
#pragma unroll 1
  for (u32 index = blockIdx.x; index < problem.tiles; index += gridDim.x) {
    const Tile tile(problem, index);
    if constexpr (kSumsPixels) {
      load_tile_of_filters(ring, problem, tile, source, dense, parts);
    } else {
      load_tile_of_pixels(ring, problem, tile, source, dense, parts);
    }
  }
}

/// The warps merge their moments through their boxes, which makes the block's share.
NUMWEFT_DEVICE void store_moments(const ColumnMoments* moments, int rows, char* boxes,
                                  const ConvProblem& problem, int warp) {
  constexpr int kBetweenWarps = 2 * kBoxBytes / sizeof(float);
  static_assert(!kTakesMoments || 3 * kColumns <= kBetweenWarps);
  float* const own = reinterpret_cast<float*>(boxes);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kColumns / 64; ++i)
    moments[i].store(own + 64 * i + threadIdx.x % 32 * 2, kColumns, rows);
  hopper::named_sync(3, 32 * kConsumerWarps);
  u32 share = blockIdx.x;
  const int channel = take_digit(share, problem.tile_columns) * kColumns + threadIdx.x;
  const int shares = gridDim.x / problem.tile_columns;
  if (threadIdx.x >= kColumns || channel >= problem.result_channels) return;
  merge_moments(own - warp * kBetweenWarps + threadIdx.x, kColumns, kBetweenWarps, kConsumerWarps,
                problem.moments + channel * shares + share, problem.result_channels * shares);
}

NUMWEFT_DEVICE void consume(Ring ring, char* boxes, const ConvProblem& problem, int warp) {
  const int group = warp / 4;
  const int first_block = kPingPong ? 0 : group * kRowBlocks;
  wait_for_earlier_kernels();
  // The shuffle shows the compiler that the whole warp has the same value.
  const bool is_scaled =
      kSplit == Split::kScaled && __shfl_sync(~0U, has_scaled_parts(problem.ranges), 0);
  u32 turn = 0;
  // With moments, all of a block's tiles have the same columns.
  ColumnMoments moments[kColumns / 64];
  int rows_before = 0;
#pragma unroll 1
  for (u32 index = blockIdx.x, owner = 0; index < problem.tiles; index += gridDim.x, owner ^= 1) {
    const Tile tile(problem, index);
    if (kPingPong && owner != group) {
      ring.skip(tile.steps * parts_in_use(is_scaled));
      continue;
    }
    // A barrier has only two phases, so a warpgroup must not look at it a whole tile early.
    if (kPingPong && index != blockIdx.x) hopper::named_sync(1 + group, 256);
    const auto pass_on = [&] {
      if (kPingPong && index + gridDim.x < problem.tiles) hopper::named_signal(2 - group, 256);
    };
    Sums sums;
    if constexpr (kPromotes) {
      multiply_parts(sums, ring, tile.steps, first_block, problem.ranges, is_scaled);
      pass_on();
    } else {
      multiply_directly(sums, ring, tile.steps, first_block, pass_on);
    }
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      // A phase of the images' gradient may have no taps.
      if (!kSumsPixels && !kBIsKMajor && tile.steps == 0) {
#pragma unroll
        for (float& sum : sums[block]) sum = 0;
      }
      const int first_row = (first_block + block) * 64 + warp % 4 * 16;
      const int rows = min(max(problem.pixels - tile.row - first_row, 0), kBoxRows);
      store_rows<kColumns>(sums[block], problem, tile, first_row, 0, boxes, turn, [&](int i) {
        if (kTakesMoments && rows > 0) moments[i].add(boxes + turn, rows, rows_before);
      });
      rows_before += rows;
    }
  }
  if constexpr (kTakesMoments) store_moments(moments, rows_before, boxes, problem, warp);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    conv_wgmma(const __grid_constant__ ConvProblem problem,
               const __grid_constant__ TensorMap source, const __grid_constant__ TensorMap dense) {
  extern __shared__ char memory[];
  char* const aligned = memory + (-hopper::shared_address(memory) & 1023);
  const Ring ring{hopper::shared_address(aligned)};
  // The shuffle shows the compiler that the whole warp has the same value.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x < kStages) {
    const Ring slot{ring.base, threadIdx.x};
    slot.full().initialize(1);
    slot.empty().initialize(4 * kGroupsPerTile);
    hopper::publish_barriers();
  } else if (threadIdx.x == 32) {
    hopper::prefetch(source);
    hopper::prefetch(dense);
  }
  __syncthreads();
  let_next_kernel_start();

  if (warp >= kConsumerWarps) {
    hopper::shrink_registers<72>();
    if (threadIdx.x == 32 * kConsumerWarps) produce(ring, problem, source, dense);
    if (kSplit == Split::kExact && blockIdx.x == 0 && warp == kConsumerWarps + 1) {
      wait_for_earlier_kernels();
      judge_exponents(problem.ranges);
    }
    __syncwarp();
  } else {
    hopper::grow_registers<216>();
    consume(ring, aligned + Ring::kBoxesOffset + 2 * warp * kBoxBytes, problem, warp);
  }
}
