#pragma once

// The epilogue of the products of residues. Item i of the inner batch belongs to modulus i, and c
// holds bytes. Within each 64 columns they lie in the order in which tensor cores leave sums: the
// byte 16t + 2j + e is that of the column 8j + 2t + e. So they go straight from registers.

#include "gemm_tile.cuh"
#include "moduli.cuh"

struct Divisors {
  u32 moduli[kModuli];
  /// 2^32 over each, rounded down.
  u32 inverses[kModuli];

  constexpr Divisors() : moduli{}, inverses{} {
    for (int i = 0; i < kModuli; ++i) {
      moduli[i] = modulus(i);
      inverses[i] = (u64{1} << 32) / modulus(i);
    }
  }
};

__constant__ constexpr Divisors kDivisors;

/// Stores the residues of a warp's sums for 16 rows and 64 columns.
NUMWEFT_DEVICE void store_residues(const int* sums, const GemmProblem& problem, const Tile& tile,
                                   int first_row, int column) {
  const u32 divisor = kDivisors.moduli[tile.inner_batch];
  const u32 inverse = kDivisors.inverses[tile.inner_batch];
  const auto residue = [&](u32 sum) {
    // The quotient may be one too small.
    const u32 rest = sum - __umulhi(sum, inverse) * divisor;
    return min(rest, rest - divisor);
  };
  const auto word = [&](const int* from) {
    return pack_bytes(residue(from[0]), residue(from[1]), residue(from[4]), residue(from[5]));
  };
#pragma unroll
  for (int half = 0; half < 2; ++half, sums += 2) {
    const int row = first_row + 8 * half + threadIdx.x % 32 / 4;
    const uint4 bytes{word(sums), word(sums + 8), word(sums + 16), word(sums + 24)};
    if (row < problem.m && column < problem.n) {
      *reinterpret_cast<uint4*>(problem.c.data + tile.offset_in(problem.c) + row * problem.c.row +
                                column + threadIdx.x % 4 * 16) = bytes;
    }
  }
}
