#pragma once

// The instructions of sparse tensor cores, each over 32 of k. A word of 2:4 metadata covers 64 of
// k, and `half` picks which 32.

#include "prelude.cuh"

#if __CUDA_ARCH__ == 900
#include "numweft/cuda/hopper.cuh"

// clang-format off
#define NUMWEFT_SPARSE_WGMMA(columns, count, type, operands, layout)                               \
  asm volatile("{.reg .pred p; setp.ne.b32 p, 1, 0; " NUMWEFT_WGMMA_START ".sp.sync.aligned.m64n"  \
               #columns "k32.f32." type "." type " {" NUMWEFT_SLOTS_##count "}, " operands         \
               ", p, 1, 1, 0, " layout NUMWEFT_WGMMA_END                                           \
               : NUMWEFT_SUMS_##count("+f")                                                       \
               : "l"(a.bits), "l"(b.bits), "r"(metadata), "n"(kHalf), "n"(int{!kBIsKMajor}))
#define NUMWEFT_SPARSE_WGMMAS(type)                                                               \
  if constexpr (kCount == 32) NUMWEFT_SPARSE_WGMMA(64, 32, type, "%32, %33, %34, %35", "%36");    \
  if constexpr (kCount == 64) NUMWEFT_SPARSE_WGMMA(128, 64, type, "%64, %65, %66, %67", "%68");   \
  if constexpr (kCount == 128)                                                                    \
    NUMWEFT_SPARSE_WGMMA(256, 128, type, "%128, %129, %130, %131", "%132")
// clang-format on

/// Starts sums += a @ b for a warpgroup, with a in rows of 64 bytes, swizzled as TMA leaves those.
template <int kHalf, class Number, int kCount>
NUMWEFT_DEVICE void start_sparse_product(Number (&sums)[kCount], u32 a_address,
                                         numweft::hopper::Descriptor b, u32 metadata) {
  constexpr u64 kBetweenEightRows = 512;
  constexpr u64 kSwizzle64 = 2;
  const numweft::hopper::Descriptor a{((a_address + 32 * kHalf) & 0x3FFFF) >> 4 | 1 << 16 |
                                      kBetweenEightRows >> 4 << 32 | kSwizzle64 << 62};
  if constexpr (kInputIsBfloat16) {
    NUMWEFT_SPARSE_WGMMAS("bf16");
  } else {
    NUMWEFT_SPARSE_WGMMAS("f16");
  }
}
#endif

// Promising that the metadata lists each pair in order is faster on later cards.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define NUMWEFT_SPARSE "sp::ordered_metadata"
#else
#define NUMWEFT_SPARSE "sp"
#endif

#define NUMWEFT_SPARSE_MMA(type, half)                                                            \
  asm("mma." NUMWEFT_SPARSE ".sync.aligned.m16n8k32.row.col.f32." type "." type                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, " half \
      ";"                                                                                         \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(early[0]), "r"(early[1]), "r"(late[0]),   \
        "r"(late[1]), "r"(metadata))

/// Four sums += a warp's fragment of a, times eight columns from two fragments of b.
template <bool kIsBfloat16>
NUMWEFT_DEVICE void multiply_add_sparse(float* sums, const u32 (&a)[4], const u32* early,
                                        const u32* late, u32 metadata, int half) {
  if (kIsBfloat16 && half == 0) NUMWEFT_SPARSE_MMA("bf16", "0");
  if (kIsBfloat16 && half == 1) NUMWEFT_SPARSE_MMA("bf16", "1");
  if (!kIsBfloat16 && half == 0) NUMWEFT_SPARSE_MMA("f16", "0");
  if (!kIsBfloat16 && half == 1) NUMWEFT_SPARSE_MMA("f16", "1");
}
