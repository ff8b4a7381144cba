#pragma once

// The filters' gradient of a convolution of few channels, on warp-level tensor cores. A persistent
// block copies each tile of the cotangent to shared memory, and the tile's patch of the images. Its
// warps share out the filters, and keep their sums over all of the block's tiles. Those are one
// share of split-K.
//
// Beside the constants of halo_conv.cuh, the generated source defines:
//
//   kWarpsDown                how many warps share out the filters; the rest share out the taps
//   kCotangentPitch           as kPitch, for the cotangent; likewise kCotangentHasVectors

#include "conv/halo_patch.cuh"
#include "warp_instructions.cuh"

/// A product's eight columns are an *octet*: eight channels of a tap or, if there are at most four
/// channels, those of two neighbouring taps. With an even stride, those are aligned as they lie in
/// the patch. Otherwise each of its pixels holds both.
constexpr bool kPairsTaps = kChannels <= 4;
constexpr int kOctetsOfTap = (kChannels + 7) / 8;
constexpr int kOctetsOfLine = kPairsTaps ? (kTapsAcross + 1) / 2 : kTapsAcross * kOctetsOfTap;
constexpr int kOctets = kTapsDown * kOctetsOfLine;
constexpr int kWarpsAcross = kThreads / 32 / kWarpsDown;
constexpr int kOwnOctets = (kOctets + kWarpsAcross - 1) / kWarpsAcross;
/// A fragment has 16 filters.
constexpr int kOwnFragments = (kFilters + 16 * kWarpsDown - 1) / (16 * kWarpsDown);

/// The first tap and channel of an octet.
struct Octet {
  int down;
  int across;
  int channel;

  NUMWEFT_DEVICE explicit Octet(u32 index)
      : down(index / kOctetsOfLine),
        across(index % kOctetsOfLine / kOctetsOfTap * (kPairsTaps ? 2 : 1)),
        channel(index % kOctetsOfTap * 8) {}
};

NUMWEFT_DEVICE void store_share(const float (&sums)[kOwnFragments][kOwnOctets][4],
                                const HaloProblem& problem, int first_filter, int first_octet) {
  const int lane = threadIdx.x % 32;
  float* const share =
      reinterpret_cast<float*>(problem.filters.data) + blockIdx.x * problem.split_stride;
#pragma unroll
  for (int j = 0; j < kOwnOctets; ++j) {
    const Octet octet(first_octet + j);
    const int across = octet.across + (kPairsTaps ? lane % 4 / 2 : 0);
    const int channel = octet.channel + lane % (kPairsTaps ? 2 : 4) * 2;
    if (octet.down >= kTapsDown || across >= kTapsAcross) continue;
#pragma unroll
    for (int i = 0; i < 4 * kOwnFragments; ++i) {
      const int filter = first_filter + i / 2 * 8 + lane / 4;
      if (filter >= kFilters || channel + i % 2 >= kChannels) continue;
      share[((filter * kTapsDown + octet.down) * kTapsAcross + across) * kChannels + channel +
            i % 2] = sums[i / 4][j][i % 4];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    conv_halo_filters(const __grid_constant__ HaloProblem problem) {
  extern __shared__ __align__(128) char memory[];
  int* const in_patch = reinterpret_cast<int*>(memory);
  char* const cotangent = memory + kThreads * sizeof(int);
  char* const patch = cotangent + kThreads * kCotangentPitch;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int first_filter = warp % kWarpsDown * kOwnFragments * 16;
  const int first_octet = warp / kWarpsDown * kOwnOctets;
  in_patch[threadIdx.x] = TilePixel(problem, threadIdx.x).in_patch(problem);
  // One ldmatrix reads two octets, one for each half of the warp.
  u32 octets[(kOwnOctets + 1) / 2];
#pragma unroll
  for (int j = 0; j < kOwnOctets; j += 2) {
    const Octet octet(min(first_octet + j + lane / 16, kOctets - 1));
    octets[j / 2] = __cvta_generic_to_shared(patch) + octet.channel * 2 +
                    (octet.down * kDilationDown * problem.axes[1].patch.value +
                     octet.across * kDilationAcross) *
                        kPitch;
  }
  const u32 filters = __cvta_generic_to_shared(cotangent) +
                      (lane / 16 * 8 + lane % 8) * kCotangentPitch +
                      (first_filter + lane / 8 % 2 * 8) * 2;
  const int tile_pixels =
      problem.tile_images * problem.axes[0].tile.value * problem.axes[1].tile.value;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  float sums[kOwnFragments][kOwnOctets][4]{};
#pragma unroll 1
  for (u32 tile = blockIdx.x; tile < problem.tiles; tile += gridDim.x) {
    const Corner corner(problem, tile);
    constexpr Divisor kEveryThread(kThreads);
    stage_pixels<kFilters, kCotangentPitch, kCotangentHasVectors, 0>(
        cotangent, kEveryThread, problem.result.channel, [&](u32 pixel) {
          return reinterpret_cast<const u16*>(
              TilePixel(problem, pixel).in_result(problem, corner, 2));
        });
    stage_patch<kPairsTaps && kPitch == 16 ? kDilationAcross : 0>(patch, problem, corner, 0);
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
#pragma unroll 2
    for (int first = 0; first < tile_pixels; first += 16) {
      u32 a[kOwnFragments][4];
#pragma unroll
      for (int i = 0; i < kOwnFragments; ++i)
        read_fragment<true>(a[i], filters + first * kCotangentPitch + 32 * i);
      const int pixel = in_patch[first + lane % 16];
#pragma unroll
      for (int j = 0; j < kOwnOctets; j += 2) {
        u32 b[4];
        read_fragment<true>(b, octets[j / 2] + pixel);
#pragma unroll
        for (int i = 0; i < kOwnFragments; ++i) {
          multiply_add<kInputIsBfloat16>(sums[i][j], a[i], b[0], b[1]);
          if (j + 1 < kOwnOctets) multiply_add<kInputIsBfloat16>(sums[i][j + 1], a[i], b[2], b[3]);
        }
      }
    }
    __syncthreads();
  }
  store_share(sums, problem, first_filter, first_octet);
}
