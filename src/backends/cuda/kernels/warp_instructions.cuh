#pragma once

// What a warp does with 16-bit floats, on sm_75 and later.

#include "prelude.cuh"

template <bool kIsBfloat16>
NUMWEFT_DEVICE u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (kIsBfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return kIsBfloat16 ? narrow_to_bfloat16(low) | u32{narrow_to_bfloat16(high)} << 16
                     : narrow_to_float16(low) | u32{narrow_to_float16(high)} << 16;
#endif
}

/// Four matrices of 8 by 8 from shared memory. Each thread gives the address of one of their rows.
template <bool kTransposes>
NUMWEFT_DEVICE void read_fragment(u32 (&fragment)[4], u32 address) {
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(address));
  }
}

/// Four sums += a fragment of a, times eight columns of b.
template <bool kIsBfloat16>
NUMWEFT_DEVICE void multiply_add(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
#if __CUDA_ARCH__ >= 800
#define NUMWEFT_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kIsBfloat16) {
    NUMWEFT_MMA("bf16");
  } else {
    NUMWEFT_MMA("f16");
  }
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b_low : b_high));
  }
#endif
}

/// Up to seven elements and then zeros: the end of a line that is not whole chunks of 16 bytes
/// long.
NUMWEFT_DEVICE uint4 load_part(const char* from, int count) {
  Pack<u16, 8> chunk{};
#pragma unroll
  for (int i = 0; i < 7; ++i) {
    if (i < count) chunk.lanes[i] = reinterpret_cast<const u16*>(from)[i];
  }
  return bit_cast<uint4>(chunk);
}

/// The 16 bytes that start so many bytes into two adjacent chunks.
NUMWEFT_DEVICE uint4 shifted(uint4 low, uint4 high, u32 bytes) {
  u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = bytes & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = bytes & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * bytes);
  return {words[0], words[1], words[2], words[3]};
}
