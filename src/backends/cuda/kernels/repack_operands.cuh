#pragma once

// Copies the lines of two operands of 16 bits to aligned ones. A thread reads the two aligned
// chunks that hold its own, and shifts them.

#include "gemm_problem.cuh"
#include "warp_instructions.cuh"

using numweft::cuda::Repacking;

constexpr int kThreads = 256;
constexpr int kChunksOfAThread = 4;

extern "C" __global__ void __launch_bounds__(kThreads)
    matmul_repack(const __grid_constant__ Repacking a, const __grid_constant__ Repacking b,
                  u32 a_blocks) {
  const Repacking& operand = blockIdx.x < a_blocks ? a : b;
  const u32 block = blockIdx.x < a_blocks ? blockIdx.x : blockIdx.x - a_blocks;
  const u32 per_line = (operand.length + 7) / 8;
  const char* from[kChunksOfAThread];
  char* to[kChunksOfAThread];
  u32 along[kChunksOfAThread];
#pragma unroll
  for (int i = 0; i < kChunksOfAThread; ++i) {
    const u32 chunk =
        min((block * kChunksOfAThread + i) * kThreads + threadIdx.x, operand.chunks - 1);
    const u32 line = chunk / per_line;
    const u32 matrix = line / operand.lines;
    along[i] = chunk % per_line * 8;
    from[i] = operand.from.data + 2 * (matrix / operand.inner_batch * operand.from.outer_batch +
                                       matrix % operand.inner_batch * operand.from.inner_batch +
                                       line % operand.lines * operand.from.row + along[i]);
    to[i] = operand.buffer + 2 * (i64{line} * operand.pitch + along[i]);
  }
  wait_for_earlier_kernels();
  let_next_kernel_start();

  // Near the ends of a line, the aligned chunks could lie outside the array.
  const auto is_inside = [&](int i) { return along[i] > 0 && along[i] + 16 <= operand.length; };
  uint4 low[kChunksOfAThread];
  uint4 high[kChunksOfAThread];
#pragma unroll
  for (int i = 0; i < kChunksOfAThread; ++i) {
    if (is_inside(i)) {
      const uint4* aligned =
          reinterpret_cast<const uint4*>(reinterpret_cast<u64>(from[i]) & ~15ULL);
      low[i] = aligned[0];
      high[i] = aligned[1];
    } else {
      Pack<u16, 8> chunk;
#pragma unroll
      for (int j = 0; j < 8; ++j)
        chunk.lanes[j] =
            reinterpret_cast<const u16*>(from[i])[min(j, operand.length - 1 - along[i])];
      low[i] = high[i] = bit_cast<uint4>(chunk);
    }
  }
#pragma unroll
  for (int i = 0; i < kChunksOfAThread; ++i) {
    *reinterpret_cast<uint4*>(to[i]) =
        shifted(low[i], high[i], is_inside(i) ? reinterpret_cast<u64>(from[i]) % 16 : 0);
  }
}
