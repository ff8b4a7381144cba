#pragma once

// Cuts both float32 operands into three bfloat16 parts that add up to them exactly: low, middle,
// high.

#include "gemm_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::ExponentRanges;
using numweft::cuda::Repacking;

constexpr int kThreads = 256;

/// Rounds two numbers, and leaves in them what that lost.
NUMWEFT_DEVICE u32 take_part(float& first, float& second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  first -= __uint_as_float(pair << 16);
  second -= __uint_as_float(pair & 0xFFFF0000);
  return pair;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_split(const __grid_constant__ Repacking a, const __grid_constant__ Repacking b,
                 const __grid_constant__ ExponentRanges ranges) {
  const bool is_a = blockIdx.x < ranges.a_blocks;
  const Repacking& operand = is_a ? a : b;
  const u32 block = is_a ? blockIdx.x : blockIdx.x - ranges.a_blocks;
  const u32 blocks = is_a ? ranges.a_blocks : ranges.blocks - ranges.a_blocks;
  const u32 per_line = (operand.length + 7) / 8;
  const i64 part_bytes = i64{2} * operand.lines * operand.pitch;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  // Magnitudes, as bits. Zero wraps around, and so is never the smallest.
  u32 largest = 0;
  u32 below_smallest = 0x7F7FFFFF;
  for (u32 chunk = block * kThreads + threadIdx.x; chunk < operand.chunks;
       chunk += blocks * kThreads) {
    const u32 along = chunk % per_line * 8;
    const u32 line = chunk / per_line % operand.lines;
    const u32 matrix = chunk / per_line / operand.lines;
    const float* from = reinterpret_cast<const float*>(operand.from.data) +
                        (matrix / operand.inner_batch * operand.from.outer_batch +
                         matrix % operand.inner_batch * operand.from.inner_batch +
                         line * operand.from.row + along * operand.from.column);
    Pack<float, 4> x[2];
    if (operand.from.column == 1 && along + 8 <= operand.length &&
        reinterpret_cast<u64>(from) % 16 == 0) {
      x[0] = load<4>(from);
      x[1] = load<4>(from + 4);
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        x[i / 4].lanes[i % 4] = along + i < operand.length ? from[i * operand.from.column] : 0;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 magnitude = __float_as_uint(x[i / 4].lanes[i % 4]) & 0x7FFFFFFF;
      largest = max(largest, magnitude);
      below_smallest = min(below_smallest, magnitude - 1);
    }
    char* const to =
        operand.buffer + 3 * part_bytes * matrix + 2 * (i64{line} * operand.pitch + along);
#pragma unroll
    for (int part = 2; part >= 0; --part) {
      *reinterpret_cast<uint4*>(to + part * part_bytes) = {
          take_part(x[0].lanes[0], x[0].lanes[1]), take_part(x[0].lanes[2], x[0].lanes[3]),
          take_part(x[1].lanes[0], x[1].lanes[1]), take_part(x[1].lanes[2], x[1].lanes[3])};
    }
  }

  __shared__ u32 of_warps[kThreads / 32];
  const u32 highest = __reduce_max_sync(~0U, largest) >> 23;
  const u32 lowest = (__reduce_min_sync(~0U, below_smallest) + 1) >> 23;
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = highest | (255 - lowest) << 16;
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 range = 0;
    for (const u32 of_warp : of_warps) range = __vmaxu2(range, of_warp);
    ranges.of_blocks[blockIdx.x] = range;
  }
}
