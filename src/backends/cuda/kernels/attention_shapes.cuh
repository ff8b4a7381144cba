#pragma once

// The shapes of wgmma that attention needs beyond those of hopper.cuh, for heads and steps that are
// not multiples of 64.

#include "numweft/cuda/hopper.cuh"

namespace numweft::hopper {

// clang-format off
#define NUMWEFT_SLOTS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NUMWEFT_SLOTS_40 NUMWEFT_SLOTS_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NUMWEFT_SLOTS_48 NUMWEFT_SLOTS_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NUMWEFT_SLOTS_56 NUMWEFT_SLOTS_48 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NUMWEFT_SUMS_FIRST_16(as) NUMWEFT_SUMS_16(as, 0)
#define NUMWEFT_SUMS_40(as) NUMWEFT_SUMS_32(as), NUMWEFT_SUMS_4(as, 32), NUMWEFT_SUMS_4(as, 36)
#define NUMWEFT_SUMS_48(as) NUMWEFT_SUMS_32(as), NUMWEFT_SUMS_16(as, 32)
#define NUMWEFT_SUMS_56(as) NUMWEFT_SUMS_48(as), NUMWEFT_SUMS_4(as, 48), NUMWEFT_SUMS_4(as, 52)
#define NUMWEFT_SLOTS_FIRST_16 NUMWEFT_SLOTS_16
#define NUMWEFT_AFTER_FIRST_16 "%16, %17", "%18", ", %19, %20", \
  "{%16, %17, %18, %19}, %20", "%21", ", %22"
#define NUMWEFT_AFTER_40 "%40, %41", "%42", ", %43, %44", \
  "{%40, %41, %42, %43}, %44", "%45", ", %46"
#define NUMWEFT_AFTER_48 "%48, %49", "%50", ", %51, %52", \
  "{%48, %49, %50, %51}, %52", "%53", ", %54"
#define NUMWEFT_AFTER_56 "%56, %57", "%58", ", %59, %60", \
  "{%56, %57, %58, %59}, %60", "%61", ", %62"

NUMWEFT_WGMMA(kFloat16, 32, FIRST_16, 16_BIT, "m64n32k16.f32.f16.f16");
NUMWEFT_WGMMA(kFloat16, 80, 40, 16_BIT, "m64n80k16.f32.f16.f16");
NUMWEFT_WGMMA(kFloat16, 96, 48, 16_BIT, "m64n96k16.f32.f16.f16");
NUMWEFT_WGMMA(kFloat16, 112, 56, 16_BIT, "m64n112k16.f32.f16.f16");
NUMWEFT_WGMMA(kBfloat16, 32, FIRST_16, 16_BIT, "m64n32k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kBfloat16, 80, 40, 16_BIT, "m64n80k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kBfloat16, 96, 48, 16_BIT, "m64n96k16.f32.bf16.bf16");
NUMWEFT_WGMMA(kBfloat16, 112, 56, 16_BIT, "m64n112k16.f32.bf16.bf16");
// clang-format on

}  // namespace numweft::hopper
