#pragma once

// Whether float32 operands can be multiplied as parts. The answer stays on the device.

#include "gemm_problem.cuh"
#include "prelude.cuh"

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
    highest[operand] = int(__reduce_max_sync(~0U, range & 0xFFFF)) - kBias;
    lowest[operand] = 255 - int(__reduce_max_sync(~0U, range >> 16)) - kBias;
  }
  // No part and no sum overflows, and the last bit of every part and product is a normal number.
  const bool parts_fit =
      max(highest[0], highest[1]) < 127 && min(lowest[0], lowest[1]) - 23 >= -126;
  const bool sums_fit =
      highest[0] + highest[1] + 2 + (32 - __clz(k)) < 127 && lowest[0] + lowest[1] - 46 >= -126;
  if (threadIdx.x % 32 == 0) *ranges.needs_fma = !(parts_fit && sums_fit);
}
