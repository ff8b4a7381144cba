#pragma once

// Cutting float32 into three bfloat16 parts, and whether operands can be multiplied as those. The
// answer stays on the device.

#include "gemm_problem.cuh"
#include "prelude.cuh"

NUMWEFT_DEVICE u32 warp_maximum(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, x);
#else
  for (int lanes = 16; lanes > 0; lanes /= 2) x = max(x, __shfl_xor_sync(~0U, x, lanes));
  return x;
#endif
}

/// The range of the magnitudes that a thread has seen, as bits. Zero wraps around, and so is never
/// the smallest.
struct Magnitudes {
  u32 largest = 0;
  u32 below_smallest = 0x7F7FFFFF;

  NUMWEFT_DEVICE void note(float x) {
    const u32 magnitude = __float_as_uint(x) & 0x7FFFFFFF;
    largest = max(largest, magnitude);
    below_smallest = min(below_smallest, magnitude - 1);
  }

  /// Stores the block's word. All of its threads call this.
  template <int kThreads>
  NUMWEFT_DEVICE void report(const numweft::cuda::ExponentRanges& ranges) const {
    __shared__ u32 of_warps[kThreads / 32];
    const u32 highest = warp_maximum(largest) >> 23;
    const u32 lowest = (~warp_maximum(~below_smallest) + 1) >> 23;
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = highest | (255 - lowest) << 16;
    __syncthreads();
    if (threadIdx.x != 0) return;
    u32 range = 0;
    for (const u32 of_warp : of_warps) range = __vmaxu2(range, of_warp);
    ranges.of_blocks[blockIdx.x] = range;
  }
};

/// Rounds two numbers, and leaves in them what that lost.
NUMWEFT_DEVICE u32 take_part(float& first, float& second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  first -= __uint_as_float(pair << 16);
  second -= __uint_as_float(pair & 0xFFFF0000);
  return pair;
}

/// Stores the low, middle and high parts of two runs of four numbers, `step` chunks apart.
NUMWEFT_DEVICE void store_parts(float* first, float* second, uint4* to, i64 step,
                                Magnitudes& magnitudes) {
#pragma unroll
  for (int i = 0; i < 8; ++i) magnitudes.note(i < 4 ? first[i] : second[i - 4]);
#pragma unroll
  for (int part = 2; part >= 0; --part) {
    to[part * step] = {take_part(first[0], first[1]), take_part(first[2], first[3]),
                       take_part(second[0], second[1]), take_part(second[2], second[3])};
  }
}

/// Sets `needs_fma` if the operands' exponents rule out bfloat16 parts. A whole warp calls it.
NUMWEFT_DEVICE void judge_exponents(const numweft::cuda::ExponentRanges& ranges, int k) {
  constexpr int kBias = 127;
  int highest[2];
  int lowest[2];
#pragma unroll
  for (int operand = 0; operand < 2; ++operand) {
    u32 range = 0;
    const int end = operand == 0 ? ranges.a_blocks : ranges.blocks;
#pragma unroll 4
    for (int i = operand * ranges.a_blocks + threadIdx.x % 32; i < end; i += 32)
      range = __vmaxu2(range, ranges.of_blocks[i]);
    highest[operand] = int(warp_maximum(range & 0xFFFF)) - kBias;
    lowest[operand] = 255 - int(warp_maximum(range >> 16)) - kBias;
  }
  // No part and no sum overflows, and the last bit of every part and product is a normal number.
  const bool parts_fit =
      max(highest[0], highest[1]) < 127 && min(lowest[0], lowest[1]) - 23 >= -126;
  const bool sums_fit =
      highest[0] + highest[1] + 2 + (32 - __clz(k)) < 127 && lowest[0] + lowest[1] - 46 >= -126;
  if (threadIdx.x % 32 == 0) *ranges.needs_fma = !(parts_fit && sums_fit);
}
