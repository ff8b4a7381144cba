#pragma once

// Copies one or both operands of a convolution into the layout that its kernel reads. The generated
// source defines:
//
//   kSplits    whether the operands are float32, whose parts then follow one another
//   kUnfolds   whether a line may have several taps

#include "conv/conv_problem.cuh"
#include "prelude.cuh"
#include "splitter.cuh"

using numweft::cuda::Packing;

constexpr int kThreads = 256;
/// The chunks that a thread has in flight.
constexpr int kUnroll = 2;

using Element = Carrier<kSplits ? 4 : 2>::Type;
struct alignas(16) Chunk {
  Element lanes[8];
};

/// Sixteen neighbouring threads take the same chunk of sixteen rows. So a warp reads whole sectors
/// of a channels-first array, and writes whole sectors too.
struct Place {
  u32 row;
  u32 chunk;

  NUMWEFT_DEVICE Place(const Packing& packing, u32 index) {
    row = index / 16;
    chunk = take_digit(row, packing.chunks_of_row);
    row = row * 16 + index % 16;
  }
};

NUMWEFT_DEVICE Chunk read_chunk(const Packing& packing, const Place& place) {
  Chunk chunk{};
  if (place.row >= packing.rows) return chunk;
  u32 outer = place.row;
  u32 group = place.chunk;
  const u32 first = take_digit(group, packing.chunks_of_line) * 8;
  int corner[3];
  i64 offset = group * packing.from.group;
#pragma unroll
  for (int d = 2; d >= 0; --d) {
    const auto& axis = packing.axes[d];
    corner[d] = take_digit(outer, axis.places) * axis.stride - axis.padding;
    offset += corner[d] * axis.step;
  }
  const Element* from =
      reinterpret_cast<const Element*>(packing.from.data) + offset + outer * packing.from.outer;
  if constexpr (kUnfolds) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // The host unfolds only images of fewer than 2^31 elements.
      u32 rest = first + i;
      int inner = take_digit(rest, packing.channels) * int(packing.from.channel);
      bool is_inside = first + i < packing.line_length;
#pragma unroll
      for (int turn = 0; turn < 3; ++turn) {
        const int d = turn == 2 ? 2 : 1 - turn;
        const auto& axis = packing.axes[d];
        const int shift = (turn == 2 ? rest : take_digit(rest, axis.taps)) * axis.dilation;
        is_inside &= u32(corner[d] + shift) < u32(axis.size);
        inner += shift * int(axis.step);
      }
      if (is_inside) chunk.lanes[i] = from[inner];
    }
  } else if (packing.has_vectors) {
    if (first < packing.line_length) chunk = *reinterpret_cast<const Chunk*>(from + first);
  } else {
    u32 block = outer / packing.block_rows;
    const int channel = first - take_digit(block, packing.blocks) * packing.line_length;
    from += channel * packing.from.channel;
#pragma unroll
    for (int i = 0; i < 8; ++i, from += packing.from.channel) {
      if (u32(channel + i) < packing.line_length) chunk.lanes[i] = *from;
    }
  }
  return chunk;
}

NUMWEFT_DEVICE void as_floats(const Chunk& chunk, float (&x)[8]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) x[i] = __uint_as_float(chunk.lanes[i]);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    conv_pack(const __grid_constant__ Packing a, const __grid_constant__ Packing b,
              const __grid_constant__ ExponentRanges ranges) {
  const bool is_a = blockIdx.x < ranges.a_blocks;
  const Packing& packing = is_a ? a : b;
  const u32 block = is_a ? blockIdx.x : blockIdx.x - ranges.a_blocks;
  const u32 blocks = is_a ? ranges.a_blocks : ranges.blocks - ranges.a_blocks;
  const u32 part_chunks = packing.rows * packing.chunks_of_row.value;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  Splitter<kThreads> splitter(ranges);
  if constexpr (kSplits) {
    const auto read = [&](u32 index, float (&x)[8]) {
      as_floats(read_chunk(packing, {packing, index}), x);
    };
    if (!splitter.begin(packing.chunks, read)) return;
  } else if (ranges.verdict != nullptr && blockIdx.x + threadIdx.x == 0) {
    ranges.verdict->needs_fma = 0;
  }
  for (u32 first = block * kUnroll * kThreads + threadIdx.x; first < packing.chunks;
       first += blocks * kUnroll * kThreads) {
    Chunk chunks[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; ++i)
      chunks[i] = read_chunk(packing, {packing, first + i * kThreads});
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const Place place(packing, first + i * kThreads);
      if (place.row >= packing.rows) continue;
      uint4* const to = reinterpret_cast<uint4*>(packing.to) +
                        (place.row * packing.chunks_of_row.value + place.chunk);
      if constexpr (!kSplits) {
        *to = bit_cast<uint4>(chunks[i]);
      } else {
        float x[8];
        as_floats(chunks[i], x);
        splitter.store(x, to, part_chunks);
      }
    }
  }
  if constexpr (kSplits) splitter.end();
}
