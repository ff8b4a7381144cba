#pragma once

// Cuts both float32 operands of a product into parts.

#include "operand_chunks.cuh"
#include "splitter.cuh"

constexpr int kThreads = 256;

NUMWEFT_DEVICE void read_chunk(const Repacking& operand, u32 chunk, float (&x)[8]) {
  const ChunkPlace place(operand, chunk);
  const float* const from = place.source<float>(operand);
  if (operand.from.column == 1 && place.along + 8 <= operand.length &&
      reinterpret_cast<u64>(from) % 16 == 0) {
    const uint4 halves[2] = {load_once(from), load_once(from + 4)};
    memcpy(x, halves, sizeof halves);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      x[i] = place.along + i < operand.length ? from[i * operand.from.column] : 0;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, numweft::cuda::kSplitBlocksPerProcessor)
    matmul_split(const __grid_constant__ Repacking a, const __grid_constant__ Repacking b,
                 const __grid_constant__ ExponentRanges ranges) {
  const bool is_a = blockIdx.x < ranges.a_blocks;
  const Repacking& operand = is_a ? a : b;
  const u32 first = (is_a ? blockIdx.x : blockIdx.x - ranges.a_blocks) * kThreads + threadIdx.x;
  const u32 step = (is_a ? ranges.a_blocks : ranges.blocks - ranges.a_blocks) * kThreads;
  const i64 between_parts = i64{operand.lines.value} * (operand.pitch / 8);
  const auto read = [&](u32 chunk, float (&x)[8]) {
    if (chunk < operand.chunks) read_chunk(operand, chunk, x);
  };
  wait_for_earlier_kernels();
  let_next_kernel_start();

  // Each chunk is loaded while the one before it is cut.
  float next[8];
  const bool is_check = ranges.pass == SplitPass::kCheck;
  if (!is_check) read(first, next);
  Splitter<kThreads> splitter(ranges);
  if (!splitter.begin(operand.chunks, read)) return;
  if (is_check) read(first, next);
  for (u32 chunk = first; chunk < operand.chunks; chunk += step) {
    float x[8];
    memcpy(x, next, sizeof x);
    read(chunk + step, next);
    splitter.store(x, ChunkPlace(operand, chunk).destination(operand, form_of(Split::kExact).parts),
                   between_parts);
  }
  splitter.end();
}
