#pragma once

// Cuts both float32 operands into three bfloat16 parts that add up to them exactly: low, middle,
// high.

#include "exponent_ranges.cuh"

using numweft::cuda::ExponentRanges;
using numweft::cuda::Repacking;

constexpr int kThreads = 256;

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

  Magnitudes magnitudes;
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
    char* const to =
        operand.buffer + 3 * part_bytes * matrix + 2 * (i64{line} * operand.pitch + along);
    store_parts(x[0].lanes, x[1].lanes, reinterpret_cast<uint4*>(to), part_bytes / 16, magnitudes);
  }
  magnitudes.report<kThreads>(ranges);
}
