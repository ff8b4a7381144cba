#pragma once

// Recovers each integer sum from its residues by the Chinese remainder theorem, undoes the scales,
// and runs the product's epilogue. The arithmetic is exact, and on integers, as the cards that gain
// most from emulation are slow at float64.

#include "gemm_tile.cuh"
#include "moduli.cuh"

using numweft::cuda::kCombinedRows;
using numweft::cuda::kProductGroup;
using numweft::cuda::ProductResidues;

constexpr int kLimbs = 8;

/// A constant of 128 bits, in limbs of 16 from the lowest.
struct Limbs {
  u32 limbs[kLimbs];

  constexpr Limbs times(u32 factor) const {
    Limbs product{};
    u32 carry = 0;
    for (int i = 0; i < kLimbs; ++i, carry >>= 16) {
      carry += limbs[i] * factor;
      product.limbs[i] = carry & 0xFFFF;
    }
    return product;
  }
};

/// The product of the moduli, without the one of index `left_out`.
constexpr Limbs product_of_moduli(int left_out = -1) {
  Limbs product{{1}};
  for (int i = 0; i < kModuli; ++i) product = product.times(i == left_out ? 1 : modulus(i));
  return product;
}

/// The number that is 1 modulo one modulus, and 0 modulo the others. Past the last, it is 0.
constexpr Limbs basis(int index) {
  if (index >= kModuli) return {};
  u32 rest = 1;
  for (int i = 0; i < kModuli; ++i) rest = rest * (i == index ? 1 : modulus(i)) % modulus(index);
  u32 inverse = 1;
  while (rest * inverse % modulus(index) != 1) ++inverse;
  return product_of_moduli(index).times(inverse);
}

/// The sum of the residues times their bases, limb by limb, before any carries.
struct WeightedSum {
  u32 limbs[kLimbs] = {};

  /// Adds the terms of the moduli `kFirst` and the next, whose residues are in one half of `pairs`.
  template <int kFirst, bool kIsHighHalf>
  NUMWEFT_DEVICE void add(u32 pairs) {
    constexpr Limbs kOne = basis(kFirst);
    constexpr Limbs kOther = basis(kFirst + 1);
#pragma unroll
    for (int i = 0; i < kLimbs; ++i) {
      const u32 weights = kOne.limbs[i] | kOther.limbs[i] << 16;
      if constexpr (kIsHighHalf) {
        asm("dp2a.hi.u32.u32 %0, %1, %2, %0;" : "+r"(limbs[i]) : "r"(weights), "r"(pairs));
      } else {
        asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(limbs[i]) : "r"(weights), "r"(pairs));
      }
    }
  }

  /// The number of least magnitude that has the same residues. It is exact if float64 can hold it.
  NUMWEFT_DEVICE double reduce() const {
    constexpr Limbs kAll = product_of_moduli();
    constexpr float kInverse = 1 / (kAll.limbs[7] * 65536.0 + kAll.limbs[6]);
    // The true sum is within 0.46 of the product of the moduli, so a rough quotient is enough.
    const int quotient =
        __float2int_rn(fmaf(limbs[7], 65536, float(limbs[6] + (limbs[5] >> 16))) * kInverse);
    const auto pair = [&](int i) {
      return int(limbs[i] - quotient * kAll.limbs[i]) +
             i64{int(limbs[i + 1] - quotient * kAll.limbs[i + 1])} * 65536;
    };
    const i64 second = pair(2) + (pair(0) >> 32);
    const i64 low = u32(pair(0)) | u64(second) << 32;
    // The low half counts as signed, so that the halves of a small negative number do not cancel.
    const i64 high = i64(u64(pair(6)) << 32) + pair(4) + (second >> 32) + (low < 0);
    return fma(double(high), 0x1p64, double(low));
  }
};

/// A thread takes eight bytes of each plane: four pairs of columns, as store_residues.cuh lays
/// them.
extern "C" __global__ void __launch_bounds__(8 * kCombinedRows)
    matmul_combine_residues(const __grid_constant__ GemmProblem problem,
                            const __grid_constant__ ProductResidues residues) {
  const u32 groups = (problem.n + kProductGroup - 1) / kProductGroup;
  const int row = blockIdx.x / groups * kCombinedRows + threadIdx.x / 8;
  const int group_start = blockIdx.x % groups * kProductGroup;
  const int first_column = group_start + threadIdx.x % 2 * 32 + threadIdx.x % 8 / 2 * 2;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (*problem.needs_native != 0 || row >= problem.m) return;

  const u8* const from =
      residues.planes.data + i64{row} * residues.planes.pitch + group_start + threadIdx.x % 8 * 8;
  uint2 bytes[kModuli + 1] = {};
#pragma unroll
  for (int i = 0; i < kModuli; ++i)
    bytes[i] = *reinterpret_cast<const uint2*>(from + i * residues.planes.plane_bytes);
  const int row_exponent = residues.row_exponents[row];
  const Tile tile(problem, 0, 0);
  Pack<double, 2> pairs[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    WeightedSum sums[2];
    for_constants<(kModuli + 1) / 2>([&]<int kPair> {
      const uint2 one = bytes[2 * kPair];
      const uint2 other = bytes[2 * kPair + 1];
      const u32 woven = __byte_perm(j < 2 ? one.x : one.y, j < 2 ? other.x : other.y,
                                    j % 2 == 0 ? 0x5140 : 0x7362);
      sums[0].add<2 * kPair, false>(woven);
      sums[1].add<2 * kPair, true>(woven);
    });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = min(first_column + 8 * j + i, problem.n - 1);
      const int exponent = row_exponent + residues.column_exponents[column];
      pairs[j].lanes[i] = finish(sums[i].reduce() * __hiloint2double((1023 - exponent) << 20, 0),
                                 {problem, tile, row, column});
    }
  }
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const int column = first_column + 8 * j;
    double* const to = reinterpret_cast<double*>(problem.c.data) + row * problem.c.row + column;
    if constexpr (kStoreBytes == 16) {
      if (column < problem.n) store<2>(to, pairs[j]);
    } else {
      if (column < problem.n) to[0] = pairs[j].lanes[0];
      if (column + 1 < problem.n) to[1] = pairs[j].lanes[1];
    }
  }
}
