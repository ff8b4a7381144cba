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

#include "conv/conv_division.cuh"
#include "conv/conv_writer.cuh"

using numweft::cuda::HaloProblem;

constexpr int kThreads = 256;
/// A *quad* is four channels of a tap, and a product takes four quads. Where those pair up,
/// ldmatrix reads them. Otherwise each thread of a fragment reads one whole quad, as the order of a
/// product's terms is free.
constexpr bool kHasPairs = kChannels % 8 == 0;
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
    if constexpr (kHasPairs) {
      u32* const to = reinterpret_cast<u32*>(fragment + quad % 2 * 2) + quad / 2 % 2;
      to[0] = words.x;
      to[2] = words.y;
    } else {
      fragment[quad % 4] = words;
    }
  }
}

/// The first image of a tile, and its first position in the result.
struct Corner {
  u32 image;
  int y;
  int x;

  NUMWEFT_DEVICE Corner(const HaloProblem& problem, u32 tile) : image(tile) {
    x = take_digit(image, problem.axes[1].tiles) * problem.axes[1].tile.value;
    y = take_digit(image, problem.axes[0].tiles) * problem.axes[0].tile.value;
    image *= problem.tile_images;
  }
};

/// Copies the tile's pixels and its halo, with zeros outside the image.
NUMWEFT_DEVICE void stage_patch(char* patch, const HaloProblem& problem, const Corner& corner,
                                int first_group) {
  constexpr int kLength = kGroups * kQuadsOfTap * 4;
  // A thread copies this many channels of a pixel. With vectors, neighbouring threads take the same
  // pixel. Otherwise they take neighbouring pixels, which are adjacent in a channels-first image.
  constexpr int kRun = kCopiesVectors ? 8 : kLength % 16 == 0 ? 16 : 4;
  const auto& [down, across] = problem.axes;
#pragma unroll 2
  for (u32 i = threadIdx.x; i < problem.patch_pixels.value * (kLength / kRun); i += kThreads) {
    u32 run = kCopiesVectors ? i % (kLength / kRun) : i;
    const u32 pixel = kCopiesVectors ? i / (kLength / kRun) : take_digit(run, problem.patch_pixels);
    u32 image = pixel;
    const int x = take_digit(image, across.patch) + corner.x * kStrideAcross + across.start;
    const int y = take_digit(image, down.patch) + corner.y * kStrideDown + down.start;
    image += corner.image;
    const bool exists = image < problem.batch && u32(y) < u32(down.source_length) &&
                        u32(x) < u32(across.source_length);
    const i64 channel_step = kCopiesVectors ? 1 : problem.source.channel;
    const u16* const from = reinterpret_cast<const u16*>(problem.source.data) +
                            first_group * problem.source.group + image * problem.source.outer +
                            y * down.source_step + x * across.source_step +
                            run * kRun * channel_step;
    char* const to = patch + pixel * kPitch + run * kRun * 2;
    if constexpr (kCopiesVectors) {
      asm volatile(
          "{.reg .pred outside; setp.eq.s32 outside, %2, 0;"
          " cp.async.cg.shared.global [%0], [%1], 16, outside;}" ::"r"(
              u32(__cvta_generic_to_shared(to))),
          "l"(from), "r"(int{exists})
          : "memory");
    } else {
      u32 lanes[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const bool is_channel = kChannels % 4 == 0 || run * kRun + j < kChannels;
        lanes[j] = exists && is_channel ? from[j * channel_step] : 0;
      }
#pragma unroll
      for (int j = 0; j < kRun; j += 4) {
        *reinterpret_cast<uint2*>(to + 2 * j) = {lanes[j] | lanes[j + 1] << 16,
                                                 lanes[j + 2] | lanes[j + 3] << 16};
      }
    }
  }
}

/// A pixel's place in its tile.
struct TilePixel {
  u32 image;
  int y;
  int x;

  NUMWEFT_DEVICE TilePixel(const HaloProblem& problem, u32 index) : image(index) {
    x = take_digit(image, problem.axes[1].tile);
    y = take_digit(image, problem.axes[0].tile);
  }

  /// Where its first tap is in the patch, in bytes. A pixel past the tile gets the first one's.
  NUMWEFT_DEVICE int in_patch(const HaloProblem& problem) const {
    const auto& [down, across] = problem.axes;
    if (image >= problem.tile_images) return 0;
    return ((image * down.patch.value + y * kStrideDown) * across.patch.value + x * kStrideAcross) *
           kPitch;
  }

  NUMWEFT_DEVICE char* in_result(const HaloProblem& problem, const Corner& corner) const {
    const auto& [down, across] = problem.axes;
    const bool exists = image < problem.tile_images && corner.image + image < problem.batch &&
                        corner.y + y < down.length && corner.x + x < across.length;
    const i64 offset = (corner.image + image) * problem.result.outer +
                       (corner.y + y) * down.result_step + (corner.x + x) * across.result_step;
    return exists ? problem.result.data + offset * kOutputBytes : nullptr;
  }
};

/// The rows of the warp's 32 whose addresses this thread gives.
constexpr int kOwnRows = kHasPairs ? 2 : 4;

/// Reads the two fragments of a for a step. `rows` are where the own rows start in the patch.
NUMWEFT_DEVICE void read_pixels(u32 (&a)[2][4], int group, int step,
                                const char* const (&rows)[kOwnRows], int line_bytes) {
  const int lane = threadIdx.x % 32;
  const u32 wanted = 4 * step + (kHasPairs ? lane / 16 * 2 : lane % 4);
  const u32 quad = 4 * step + 3 < kQuads ? wanted : min(wanted, kQuads - (kHasPairs ? 2 : 1));
  const u32 tap = kQuadsOfTap % 4 == 0 ? 4 * step / kQuadsOfTap : quad / kQuadsOfTap;
  const int offset = tap / kTapsAcross * kDilationDown * line_bytes +
                     tap % kTapsAcross * kDilationAcross * kPitch + (quad - tap * kQuadsOfTap) * 8;
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const char* const from = rows[i] + offset + group * kQuadsOfTap * 8;
    if constexpr (kHasPairs) {
      read_fragment<false>(a[i], __cvta_generic_to_shared(from));
      if (4 * step + 2 >= kQuads) a[i][2] = a[i][3] = 0;
    } else {
      const uint2 words = wanted < kQuads ? *reinterpret_cast<const uint2*>(from) : uint2{};
      a[i / 2][i % 2] = words.x;
      a[i / 2][i % 2 + 2] = words.y;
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
    stage_patch(patch, problem, corner, first_group);
    if (tile == first_tile) stage_filters(weights, problem, first_group);
    if constexpr (kCopiesVectors) asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kColumns; first += 64) {
      float sums[2][32]{};
      const bool has_pixels = 32 * warp < tile_pixels;
      if (has_pixels)
        multiply_columns(sums, first, rows, problem.axes[1].patch.value * kPitch, weights);
      // The next patch may come while slower warps still store.
      if (first + 64 >= kColumns) __syncthreads();
      const int channel = first_group * kFilters + first;
#pragma unroll
      for (int i = 0; i < 2 && has_pixels; ++i) {
        const TilePixel pixel(problem, 32 * warp + 16 * i + lane % 16);
        RowWriter(pixel.in_result(problem, corner), problem.result.channel)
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
