#pragma once

// Copies the lines of two operands of 16 bits to aligned ones. A thread reads the two aligned
// chunks that hold its own, and shifts them. Past a line's end, the copy has what followed it.

#include "operand_chunks.cuh"
#include "warp_instructions.cuh"

using numweft::cuda::kRepackThreads;

extern "C" __global__ void __launch_bounds__(kRepackThreads)
    matmul_repack(const __grid_constant__ Repacking a, const __grid_constant__ Repacking b,
                  u32 a_blocks) {
  const Repacking& operand = blockIdx.x < a_blocks ? a : b;
  const u32 block = blockIdx.x < a_blocks ? blockIdx.x : blockIdx.x - a_blocks;
  const ChunkPlace place(operand, min(block * kRepackThreads + threadIdx.x, operand.chunks - 1));
  const u16* const from = place.source<u16>(operand);
  uint4* const to = place.destination(operand, 1);
  wait_for_earlier_kernels();
  let_next_kernel_start();

  // Near the ends of the array, the aligned chunks could lie outside it.
  if (from - 8 >= operand.begin && from + 16 <= operand.end) {
    const u32 shift = reinterpret_cast<u64>(from) % 16;
    const char* const aligned = reinterpret_cast<const char*>(from) - shift;
    *to = shifted(load_once(aligned), load_once(aligned + 16), shift);
  } else {
#pragma unroll 1
    for (int i = 0; i < 8 && from + i < operand.end; ++i) reinterpret_cast<u16*>(to)[i] = from[i];
  }
}
