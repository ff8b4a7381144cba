#pragma once

// How the compact kernel moves chunks of 16 bytes to shared memory, and reads them there.

#include "prelude.cuh"

constexpr int kFactorBytes = sizeof(Factor);

/// Hides how a value was made. The compiler then adds constants to it, where it would otherwise
/// work out each address by itself and hold them all in registers.
NUMWEFT_DEVICE u32 opaque(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

/// Starts a copy of the first `bytes` of a chunk, if it `is_wanted`. The rest becomes zeros. It
/// goes through the L1 cache, since lines share sectors and many tiles may share a small operand.
NUMWEFT_DEVICE void copy_start_of_chunk(u32 to, const char* from, int bytes, bool is_wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %3, 0;"
      " @p cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;}" ::"r"(to),
      "l"(from), "r"(min(max(bytes, 0), 16)), "r"(int{is_wanted})
      : "memory");
}

NUMWEFT_DEVICE uint4 read_chunk(u32 address) {
  uint4 chunk;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
}

NUMWEFT_DEVICE void write_chunk(u32 address, uint4 chunk, bool is_wanted) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.shared.v4.b32 [%0], {%1, %2, %3, %4};}" ::"r"(
          address),
      "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w), "r"(int{is_wanted})
      : "memory");
}

/// Like `copy_start_of_chunk`, for a chunk that may be the one in which the operand ends. The
/// hardware would read all of that, so it is copied element by element.
NUMWEFT_DEVICE void copy_near_end(u32 to, const char* from, int bytes, const char* last_chunk) {
  if (from != last_chunk) return copy_start_of_chunk(to, from, bytes, true);
  Pack<Factor, 16 / kFactorBytes> chunk{};
#pragma unroll
  for (int i = 0; i < 16 / kFactorBytes; ++i) {
    if (i * kFactorBytes < bytes) chunk.lanes[i] = reinterpret_cast<const Factor*>(from)[i];
  }
  write_chunk(to, bit_cast<uint4>(chunk), true);
}

/// One element from shared memory: a float as a double, and 16 bits as they are.
NUMWEFT_DEVICE auto read_element(u32 address) {
  if constexpr (kFactorBytes == 2) {
    u32 bits;
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(bits) : "r"(address));
    return bits;
  } else if constexpr (kFactorBytes == 4) {
    float x;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(x) : "r"(address));
    return double{x};
  } else {
    double x;
    asm volatile("ld.shared.f64 %0, [%1];" : "=d"(x) : "r"(address));
    return x;
  }
}
