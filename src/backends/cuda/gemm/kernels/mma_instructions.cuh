#pragma once

// The warp-level product (mma.sync) of each input type. A fragment covers 32 bytes of k, and has
// the same layout in bytes whatever the type.

#include "warp_instructions.cuh"

/// The same names as `hopper::Input` has.
enum class MmaInput { kFloat16, kBfloat16, kFloat8E4m3, kFloat8E5m2, kInt8, kUint8, kTf32 };

constexpr int bytes_of(MmaInput input) {
  return input == MmaInput::kTf32 ? 4 : input <= MmaInput::kBfloat16 ? 2 : 1;
}

#define NUMWEFT_MMA_OF(instruction, as)                                  \
  asm("mma.sync.aligned." instruction                                    \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : as(sums[0]), as(sums[1]), as(sums[2]), as(sums[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/// Four sums += a fragment of a, times eight columns of b.
template <MmaInput kInput>
NUMWEFT_DEVICE void multiply_add(float* sums, const u32 (&a)[4], const u32* b) {
  if constexpr (kInput == MmaInput::kTf32) {
    NUMWEFT_MMA_OF("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kInput == MmaInput::kFloat8E4m3) {
    NUMWEFT_MMA_OF("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (kInput == MmaInput::kFloat8E5m2) {
    NUMWEFT_MMA_OF("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  } else {
    multiply_add<kInput == MmaInput::kBfloat16>(sums, a, b[0], b[1]);
  }
}

/// The same for integers, whose sums wrap.
template <MmaInput kInput>
NUMWEFT_DEVICE void multiply_add(int* sums, const u32 (&a)[4], const u32* b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kInput == MmaInput::kInt8) {
    NUMWEFT_MMA_OF("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else {
    NUMWEFT_MMA_OF("m16n8k32.row.col.s32.u8.u8.s32", "+r");
  }
#else
#define NUMWEFT_QUARTER_MMA(types)                                                 \
  asm("mma.sync.aligned.m8n8k16.row.col." types " {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])                           \
      : "r"(a[i]), "r"(b[i / 2]))
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (kInput == MmaInput::kInt8) {
      NUMWEFT_QUARTER_MMA("s32.s8.s8.s32");
    } else {
      NUMWEFT_QUARTER_MMA("s32.u8.u8.s32");
    }
  }
#endif
}

/// Tensor cores would truncate float32 to tf32, which biases every sum. So each element first grows
/// by 0.36 to 0.72 of tf32's last place, half a place on average. That is one instruction, where
/// rounding to nearest takes two, and it leaves alone what tf32 holds exactly.
template <MmaInput kInput>
NUMWEFT_DEVICE void round_fragment(u32 (&fragment)[4]) {
  if constexpr (kInput == MmaInput::kTf32) {
#pragma unroll
    for (u32& bits : fragment)
      bits = __float_as_uint(__uint_as_float(bits) * (1 + 0.72F * 0x1p-11F));
  }
}
