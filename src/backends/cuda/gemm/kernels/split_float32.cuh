#pragma once

// Cuts both float32 operands of a product into parts.

#include "splitter.cuh"

using numweft::cuda::Repacking;

constexpr int kThreads = 256;

/// Where a chunk of eight elements lies in its operand.
struct Place {
  u32 along;
  u32 line;
  u32 matrix;

  NUMWEFT_DEVICE Place(const Repacking& operand, u32 chunk) {
    const u32 per_line = (operand.length + 7) / 8;
    along = chunk % per_line * 8;
    line = chunk / per_line % operand.lines;
    matrix = chunk / per_line / operand.lines;
  }

  NUMWEFT_DEVICE void read(const Repacking& operand, float (&x)[8]) const {
    const float* from = reinterpret_cast<const float*>(operand.from.data) +
                        (matrix / operand.inner_batch * operand.from.outer_batch +
                         matrix % operand.inner_batch * operand.from.inner_batch +
                         line * operand.from.row + along * operand.from.column);
    if (operand.from.column == 1 && along + 8 <= operand.length &&
        reinterpret_cast<u64>(from) % 16 == 0) {
      const Pack<float, 4> halves[2] = {load<4>(from), load<4>(from + 4)};
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] = halves[i / 4].lanes[i % 4];
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        x[i] = along + i < operand.length ? from[i * operand.from.column] : 0;
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, numweft::cuda::kSplitBlocksPerProcessor)
    matmul_split(const __grid_constant__ Repacking a, const __grid_constant__ Repacking b,
                 const __grid_constant__ ExponentRanges ranges) {
  constexpr int kParts = form_of(Split::kExact).parts;
  const bool is_a = blockIdx.x < ranges.a_blocks;
  const Repacking& operand = is_a ? a : b;
  const u32 block = is_a ? blockIdx.x : blockIdx.x - ranges.a_blocks;
  const u32 blocks = is_a ? ranges.a_blocks : ranges.blocks - ranges.a_blocks;
  const i64 part_bytes = i64{2} * operand.lines * operand.pitch;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  Splitter<kThreads> splitter(ranges);
  const auto read = [&](u32 chunk, float (&x)[8]) { Place(operand, chunk).read(operand, x); };
  if (!splitter.begin(operand.chunks, read)) return;
  for (u32 chunk = block * kThreads + threadIdx.x; chunk < operand.chunks;
       chunk += blocks * kThreads) {
    const Place place(operand, chunk);
    float x[8];
    place.read(operand, x);
    char* const to = operand.buffer + kParts * part_bytes * place.matrix +
                     2 * (i64{place.line} * operand.pitch + place.along);
    splitter.store(x, reinterpret_cast<uint4*>(to), part_bytes / 16);
  }
  splitter.end();
}
