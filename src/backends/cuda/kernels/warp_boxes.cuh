#pragma once

// How a warp puts its 32-bit sums in shared memory, as elements of the result.

#include "warp_instructions.cuh"

// A warp's results pass through a box in shared memory: 16 rows of 128 bytes, swizzled as TMA does.
constexpr int kBoxRows = 16;
constexpr int kBoxColumns = 128 / kOutputBytes;
constexpr u32 kBoxBytes = kBoxRows * 128;

NUMWEFT_DEVICE u32 box_offset(int row, int byte) { return row * 128 + (byte ^ (row & 7) << 4); }

NUMWEFT_DEVICE void store_pair(char* to, const Sum* sums) {
  if constexpr (kOutputBytes == 2) {
    *reinterpret_cast<u32*>(to) = pack_pair<kOutputIsBfloat16>(sums[0], sums[1]);
  } else {
    *reinterpret_cast<uint2*>(to) = {bit_cast<u32>(sums[0]), bit_cast<u32>(sums[1])};
  }
}

/// Stores a warp's 16 by 16 sums as 16-bit elements. Each lane gives the address of a row of one of
/// the four 8 by 8 blocks, which may be transposed.
template <bool kTransposes>
NUMWEFT_DEVICE void store_square(u32 address, const Sum* sums) {
  u32 pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) pairs[i] = pack_pair<kOutputIsBfloat16>(sums[2 * i], sums[2 * i + 1]);
#define NUMWEFT_STORE_SQUARE(form)                                        \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" form                       \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),      \
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) \
               : "memory")
  if constexpr (kTransposes) {
    NUMWEFT_STORE_SQUARE(".trans");
  } else {
    NUMWEFT_STORE_SQUARE("");
  }
#undef NUMWEFT_STORE_SQUARE
}

/// `columns` is a multiple of 16.
NUMWEFT_DEVICE void fill_box(char* box, const Sum* sums, int columns = kBoxColumns) {
  const int lane = threadIdx.x % 32;
  if constexpr (__CUDA_ARCH__ >= 900 && kOutputBytes == 2) {
    const u32 address = __cvta_generic_to_shared(box);
#pragma unroll
    for (int i = 0; i < columns / 16; ++i)
      store_square<false>(address + box_offset(lane % 16, i * 32 + lane / 16 * 16), sums + 8 * i);
  } else {
#pragma unroll
    for (int i = 0; i < columns / 2; i += 2) {
      store_pair(
          box + box_offset(lane / 4 + (i & 2) * 4, (i / 4 * 8 + lane % 4 * 2) * kOutputBytes),
          sums + i);
    }
  }
}
