#pragma once

// Where a tile of halo_conv.cuh or halo_filters.cuh lies, and how its pixels get to shared memory.
// The host sends only arrays whose offsets fit an int.

#include "conv/conv_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::Divisor;
using numweft::cuda::HaloProblem;

/// A tile has at most one pixel for each thread.
constexpr int kThreads = 256;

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

  NUMWEFT_DEVICE char* in_result(const HaloProblem& problem, const Corner& corner,
                                 int item_bytes) const {
    const auto& [down, across] = problem.axes;
    const bool exists = image < problem.tile_images && corner.image + image < problem.batch &&
                        corner.y + y < down.length && corner.x + x < across.length;
    const int offset = (corner.image + image) * int(problem.result.outer) +
                       (corner.y + y) * int(down.result_step) +
                       (corner.x + x) * int(across.result_step);
    return exists ? problem.result.data + i64{offset} * item_bytes : nullptr;
  }
};

/// Copies the channels of `count` pixels, padded to a multiple of four. `source_of` gives a pixel's
/// first channel, or null for zeros. With a `kPartner`, each pixel also goes into the second half
/// of the one that many before it.
template <int kLength, int kBytes, bool kHasVectors, int kPartner>
NUMWEFT_DEVICE void stage_pixels(char* memory, const Divisor& count, i64 channel_step,
                                 auto source_of) {
  if constexpr (kHasVectors) {
    // Neighbouring threads take the same pixel.
    constexpr int kChunks = kLength / 8;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < count.value * kChunks; i += kThreads) {
      const u16* const first = source_of(i / kChunks);
      asm volatile(
          "{.reg .pred outside; setp.eq.s32 outside, %2, 0;"
          " cp.async.cg.shared.global [%0], [%1], 16, outside;}" ::"r"(
              u32(__cvta_generic_to_shared(memory)) + i / kChunks * kBytes + i % kChunks * 16),
          "l"(first + i % kChunks * 8), "r"(int{first != nullptr})
          : "memory");
    }
  } else {
    // Neighbouring threads take neighbouring pixels, which are adjacent in a channels-first image.
    // Each has a batch of runs of channels in flight.
    constexpr int kRun = kLength % 16 == 0 ? 16 : 4;
    constexpr int kBatch = kRun == 4 ? 6 : 2;
    const u32 items = count.value * ((kLength + kRun - 1) / kRun);
#pragma unroll 1
    for (u32 start = threadIdx.x; start < items; start += kBatch * kThreads) {
      u32 lanes[kBatch][kRun];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        u32 run = kLength <= kRun ? 0 : start + i * kThreads;
        const u16* const first =
            source_of(kLength <= kRun ? start + i * kThreads : take_digit(run, count));
        const bool exists = start + i * kThreads < items && first != nullptr;
        const u16* from = first + run * kRun * channel_step;
#pragma unroll
        for (int j = 0; j < kRun; ++j, from += channel_step)
          lanes[i][j] = exists && (kLength % 4 == 0 || run * kRun + j < kLength) ? *from : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (start + i * kThreads >= items) break;
        u32 run = kLength <= kRun ? 0 : start + i * kThreads;
        const u32 pixel = kLength <= kRun ? start + i * kThreads : take_digit(run, count);
        char* const to = memory + pixel * kBytes + run * kRun * 2;
#pragma unroll
        for (int j = 0; j < kRun; j += 4) {
          const uint2 quad{lanes[i][j] | lanes[i][j + 1] << 16,
                           lanes[i][j + 2] | lanes[i][j + 3] << 16};
          *reinterpret_cast<uint2*>(to + 2 * j) = quad;
          if (kPartner > 0 && pixel >= kPartner)
            *reinterpret_cast<uint2*>(to + 8 - kPartner * kBytes) = quad;
        }
      }
    }
  }
}

/// Copies the tile's pixels of the source and their halo, with zeros outside the image.
template <int kPartner>
NUMWEFT_DEVICE void stage_patch(char* patch, const HaloProblem& problem, const Corner& corner,
                                int first_group) {
  const auto source_of = [&](u32 image) {
    const auto& [down, across] = problem.axes;
    const int x = take_digit(image, across.patch) + corner.x * kStrideAcross + across.start;
    const int y = take_digit(image, down.patch) + corner.y * kStrideDown + down.start;
    image += corner.image;
    const bool exists = image < problem.batch && u32(y) < u32(down.source_length) &&
                        u32(x) < u32(across.source_length);
    const int offset = first_group * int(problem.source.group) + image * int(problem.source.outer) +
                       y * int(down.source_step) + x * int(across.source_step);
    return exists ? reinterpret_cast<const u16*>(problem.source.data) + offset : nullptr;
  };
  stage_pixels<kGroups * kChannels, kPitch, kCopiesVectors, kPartner>(
      patch, problem.patch_pixels, problem.source.channel, source_of);
}
