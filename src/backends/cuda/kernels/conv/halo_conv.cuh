#pragma once

// Convolutions of few channels, on warp-level tensor cores. An implicit GEMM would fetch each pixel
// again for each tap, and multiply mostly zeros. Here a persistent block keeps the filters of a few
// groups in shared memory, and copies each tile of the source there once, with its halo. A warp
// multiplies 32 of the tile's pixels.
//
// The generated source defines what conv_writer.cuh takes, and:
//
//   kGroups                   the groups of a block
//   kChannels, kFilters       a group's channels in the source, and in the result
//   kTapsDown, kTapsAcross    likewise kStrideDown, kDilationDown and so on
//   kPitch                    the bytes from one pixel to the next in shared memory
//   kCopiesVectors            whether the source has aligned chunks of eight channels

#include "conv/conv_writer.cuh"
#include "conv/halo_patch.cuh"

/// A *quad* is four channels of a tap, and a product takes four quads. Where those pair up,
/// ldmatrix reads them.
constexpr bool kHasPairs = kChannels % 8 == 0;
/// The order of a product's terms is free, so each thread of a fragment may read one whole quad.
/// That halves the reads, but costs moves between registers for each product.
constexpr bool kReadsQuads = !kHasPairs && kFilters <= 8;
constexpr int kQuadsOfTap = (kChannels + 3) / 4;
constexpr int kQuads = kTapsDown * kTapsAcross * kQuadsOfTap;
constexpr int kSteps = (kQuads + 3) / 4;
/// A product has eight columns. Two groups of four filters share those, in turn.
constexpr int kProducts = (kFilters + 7) / 8;
constexpr bool kSharesColumns = kGroups > 1 && kFilters == 4;
constexpr int kWeightQuads = kGroups * kSteps * kProducts * 32;
constexpr int kColumns = kGroups * kFilters;

/// Shared memory gets the filters as the fragments of b, by group, step and product.
NUMWEFT_DEVICE void stage_filters(uint2* weights, const HaloProblem& problem, int first_group) {
#pragma unroll 4
  for (u32 i = threadIdx.x; i < kWeightQuads; i += kThreads) {
    const u32 quad = i % (4 * kSteps);
    const u32 column = i / (4 * kSteps) % (8 * kProducts);
    const u32 group = i / (4 * kSteps) / (8 * kProducts);
    const u32 filter = kSharesColumns ? column % 4 : column;
    const u32 tap = quad / kQuadsOfTap;
    const u32 channel = quad % kQuadsOfTap * 4;
    const u16* const from = reinterpret_cast<const u16*>(problem.filters.data) +
                            (first_group + group) * problem.filters.group +
                            filter * problem.filters.outer + channel * problem.filters.channel +
                            tap / kTapsAcross * problem.axes[0].filter_step +
                            tap % kTapsAcross * problem.axes[1].filter_step;
    Pack<u16, 4> own{};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (quad < kQuads && filter < kFilters && channel + j < kChannels)
        own.lanes[j] = from[j * problem.filters.channel];
    }
    uint2* const fragment =
        weights + ((group * kSteps + quad / 4) * kProducts + column / 8) * 32 + column % 8 * 4;
    const uint2 words = bit_cast<uint2>(own);
    if constexpr (!kReadsQuads) {
      u32* const to = reinterpret_cast<u32*>(fragment + quad % 2 * 2) + quad / 2 % 2;
      to[0] = words.x;
      to[2] = words.y;
    } else {
      fragment[quad % 4] = words;
    }
  }
}

/// The rows of the warp's 32 whose addresses this thread gives.
constexpr int kOwnRows = kHasPairs ? 2 : 4;

/// Reads the two fragments of a for a step. `rows` are where the own rows start in the patch.
NUMWEFT_DEVICE void read_pixels(u32 (&a)[2][4], int group, int step,
                                const char* const (&rows)[kOwnRows], int line_bytes) {
  const u32 lane = threadIdx.x % 32;
  // Its arguments are constants, so lanes select among its results and divide nothing.
  const auto offset_of = [&](int wanted) {
    const int quad = min(wanted, kQuads - (kHasPairs ? 2 : 1));
    const int tap = quad / kQuadsOfTap;
    return tap / kTapsAcross * kDilationDown * line_bytes +
           tap % kTapsAcross * kDilationAcross * kPitch +
           (quad % kQuadsOfTap + group * kQuadsOfTap) * 8;
  };
  const auto of_pair = [&](int first, bool is_second) {
    return is_second ? offset_of(first + 1) : offset_of(first);
  };
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    if constexpr (kHasPairs) {
      const int offset = lane < 16 ? offset_of(4 * step) : offset_of(4 * step + 2);
      read_fragment<false>(a[i], __cvta_generic_to_shared(rows[i] + offset));
      if (4 * step + 2 >= kQuads) a[i][2] = a[i][3] = 0;
    } else if constexpr (kReadsQuads) {
      const u32 quad = 4 * step + lane % 4;
      const int offset =
          lane % 4 < 2 ? of_pair(4 * step, lane % 2) : of_pair(4 * step + 2, lane % 2);
      const uint2 words =
          quad < kQuads ? *reinterpret_cast<const uint2*>(rows[i] + offset) : uint2{};
      a[i / 2][i % 2] = words.x;
      a[i / 2][i % 2 + 2] = words.y;
    } else {
#pragma unroll
      for (int half = 0; half < 4; half += 2) {
        const u32 quad = 4 * step + half + lane % 4 / 2;
        const char* const from = rows[i] + of_pair(4 * step + half, lane % 4 / 2) + lane % 2 * 4;
        a[i / 2][i % 2 + half] = quad < kQuads ? *reinterpret_cast<const u32*>(from) : 0;
      }
    }
  }
}

/// Multiplies 64 columns from `first` on.
NUMWEFT_DEVICE void multiply_columns(float (&sums)[2][32], int first,
                                     const char* const (&rows)[kOwnRows], int line_bytes,
                                     const uint2* weights) {
  // Otherwise the compiler keeps every address from one tile to the next, and spills.
  asm volatile("" : "+r"(line_bytes));
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int column = (kSharesColumns ? group / 2 * 8 : group * kFilters) - first;
    const bool is_second = kSharesColumns && group % 2 == 1;
    float second[2][4]{};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      u32 a[2][4];
      read_pixels(a, group, step, rows, line_bytes);
#pragma unroll
      for (int j = 0; j < kProducts; ++j) {
        if (column + 8 * j < 0 || column + 8 * j >= 64) continue;
        const uint2 b = weights[((group * kSteps + step) * kProducts + j) * 32 + lane];
#pragma unroll
        for (int i = 0; i < 2; ++i)
          multiply_add<kInputIsBfloat16>(is_second ? second[i] : sums[i] + column / 2 + 4 * j, a[i],
                                         b.x, b.y);
      }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (is_second && lane % 4 >= 2) sums[i / 4][column / 2 + i % 4] = second[i / 4][i % 4];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    conv_halo(const __grid_constant__ HaloProblem problem) {
  extern __shared__ __align__(128) char memory[];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  char* const box = memory + warp * kBoxBytes;
  uint2* const weights = reinterpret_cast<uint2*>(memory + kThreads / 32 * kBoxBytes);
  char* const patch = reinterpret_cast<char*>(weights + kWeightQuads);
  u32 first_tile = blockIdx.x;
  const int first_group = take_digit(first_tile, problem.slices) * kGroups;
  const int tile_pixels =
      problem.tile_images * problem.axes[0].tile.value * problem.axes[1].tile.value;
  const char* rows[kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const int row = kHasPairs ? 16 * i + lane % 16 : 8 * i + lane / 4;
    rows[i] = patch + TilePixel(problem, 32 * warp + row).in_patch(problem);
  }
  wait_for_earlier_kernels();
  let_next_kernel_start();

#pragma unroll 1
  for (u32 tile = first_tile; tile < problem.tiles; tile += problem.tiles_in_flight) {
    const Corner corner(problem, tile);
    if (!kCopiesVectors || tile == first_tile) stage_patch<0>(patch, problem, corner, first_group);
    if (tile == first_tile) stage_filters(weights, problem, first_group);
    if constexpr (kCopiesVectors) asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kColumns; first += 64) {
      float sums[2][32]{};
      const bool has_pixels = 32 * warp < tile_pixels;
      if (has_pixels)
        multiply_columns(sums, first, rows, problem.axes[1].patch.value * kPitch, weights);
      if (first + 64 >= kColumns) {
        __syncthreads();
        // Asynchronous copies bring the next patch while this tile is stored.
        const u32 next = tile + problem.tiles_in_flight;
        if (kCopiesVectors && next < problem.tiles)
          stage_patch<0>(patch, problem, {problem, next}, first_group);
      }
      const int channel = first_group * kFilters + first;
#pragma unroll
      for (int i = 0; i < 2 && has_pixels; ++i) {
        const TilePixel pixel(problem, 32 * warp + 16 * i + lane % 16);
        RowWriter(pixel.in_result(problem, corner, kOutputBytes), problem.result.channel)
            .store(
                sums[i], {channel * problem.result.channel * kOutputBytes, kColumns - first},
                reinterpret_cast<const Bias*>(problem.bias.data) + channel * problem.bias.channel,
                problem.bias.channel, [&] {
                  __syncwarp();
                  return box;
                });
      }
    }
  }
}
