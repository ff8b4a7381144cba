#pragma once

// The moduli, and the arithmetic on residues.

#include "prelude.cuh"
#include "residue_problem.cuh"

using numweft::cuda::kModuli;

/// No two have a common factor. Their product is 2^117.8.
constexpr u32 modulus(int index) {
  constexpr u32 kAll[kModuli] = {256, 255, 253, 251, 247, 241, 239, 233,
                                 229, 227, 223, 217, 211, 199, 197};
  return kAll[index];
}

/// Calls `visit.template operator()<i>()` for each i below `kCount`, so that tables can be worked
/// out by the compiler.
template <int kCount, int kIndex = 0>
NUMWEFT_DEVICE void for_constants(auto visit) {
  if constexpr (kIndex < kCount) {
    visit.template operator()<kIndex>();
    for_constants<kCount, kIndex + 1>(visit);
  }
}

/// `sum` plus the dot product of the bytes of two words.
NUMWEFT_DEVICE u32 add_dot_of_bytes(u32 a, u32 b, u32 sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
  return sum;
}

/// The low bytes of four numbers, as one word.
NUMWEFT_DEVICE u32 pack_bytes(u32 first, u32 second, u32 third, u32 fourth) {
  return __byte_perm(__byte_perm(first, second, 0x40), __byte_perm(third, fourth, 0x40), 0x5410);
}
