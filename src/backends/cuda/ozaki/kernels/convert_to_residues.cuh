#pragma once

// Scales lines of float64, rounds them to integers, and stores their residues as K-major bytes. The
// order within a group of k is shuffled so that any layout is read in whole sectors. Both operands
// are shuffled alike, and their sums are exact, so the product does not notice.

#include "moduli.cuh"

using numweft::cuda::Float64Lines;
using numweft::cuda::kConvertedLines;
using numweft::cuda::kResidueGroup;
using numweft::cuda::ResiduePlanes;

/// Adding 2 to this power makes every scaled element positive.
constexpr int kOffsetBit = 59;

constexpr u32 power_of_two_modulo(int exponent, u32 divisor) {
  return (u64{1} << exponent) % divisor;
}

/// What each of four bytes is worth modulo `divisor`, from the byte `first` of a number on.
constexpr u32 byte_weights(int first, u32 divisor) {
  u32 weights = 0;
  for (int i = 0; i < 4; ++i) weights |= power_of_two_modulo(8 * (first + i), divisor) << 8 * i;
  return weights;
}

/// The residue is in the low byte.
template <u32 kModulus>
NUMWEFT_DEVICE u32 residue_of(uint2 offset_number) {
  if constexpr (kModulus == 256) return offset_number.x;
  constexpr u32 kLow = byte_weights(0, kModulus);
  constexpr u32 kHigh = byte_weights(4, kModulus);
  constexpr u32 kLessOffset = kModulus - power_of_two_modulo(kOffsetBit, kModulus);
  const u32 sum = add_dot_of_bytes(offset_number.x, kLow,
                                   add_dot_of_bytes(offset_number.y, kHigh, kLessOffset));
  // This quotient is exact for sums below 2^24.
  return sum - __umulhi(sum, ~0U / kModulus + 1) * kModulus;
}

extern "C" __global__ void __launch_bounds__(8 * kConvertedLines)
    matmul_convert_to_residues(const __grid_constant__ Float64Lines lines,
                               const __grid_constant__ ResiduePlanes planes,
                               const int* needs_native) {
  const u32 groups = planes.pitch / kResidueGroup;
  const int line = blockIdx.x / groups * kConvertedLines + threadIdx.x / 8;
  const int group_start = blockIdx.x % groups * kResidueGroup;
  const int first = group_start + threadIdx.x % 8;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (*needs_native != 0 || line >= lines.count) return;

  const double* from = lines.data + line * lines.between_lines + first * lines.along_k;
  const double scale = __hiloint2double((lines.exponents[line] + 1023) << 20, 0);
  double x[16];
#pragma unroll
  for (int i = 0; i < 16; ++i, from += 8 * lines.along_k)
    x[i] = first + 8 * i < lines.k ? *from : 0;
  uint2 numbers[16];
#pragma unroll
  for (int i = 0; i < 16; ++i)
    numbers[i] = bit_cast<uint2>(__double2ll_rn(x[i] * scale) + (i64{1} << kOffsetBit));

  u8* const to = planes.data + i64{line} * planes.pitch + group_start + threadIdx.x % 8 * 16;
  for_constants<kModuli>([&]<int kIndex> {
    constexpr u32 kModulus = modulus(kIndex);
    const auto word = [&](const uint2* four) {
      return pack_bytes(residue_of<kModulus>(four[0]), residue_of<kModulus>(four[1]),
                        residue_of<kModulus>(four[2]), residue_of<kModulus>(four[3]));
    };
    *reinterpret_cast<uint4*>(to + kIndex * planes.plane_bytes) = {
        word(numbers), word(numbers + 4), word(numbers + 8), word(numbers + 12)};
  });
}
