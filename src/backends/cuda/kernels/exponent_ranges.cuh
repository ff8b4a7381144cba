#pragma once

// The range of the exponents of float32 operands, and whether it lets them be multiplied as parts.
// The answer stays on the device.

#include "float32_parts.cuh"
#include "gemm_problem.cuh"
#include "prelude.cuh"

using numweft::cuda::ExponentRanges;
using numweft::cuda::form_of;
using numweft::cuda::Split;
using numweft::cuda::SplitForm;

NUMWEFT_DEVICE u32 warp_maximum(u32 x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, x);
#else
  for (int lanes = 16; lanes > 0; lanes /= 2) x = max(x, __shfl_xor_sync(~0U, x, lanes));
  return x;
#endif
}

/// Joins a word of `ExponentRanges::of_blocks` from each of `kThreads` threads, which are a warp or
/// the whole block. All of them get the result.
template <int kThreads>
NUMWEFT_DEVICE u32 join_ranges(u32 range) {
  range = warp_maximum(range & 0xFFFF) | warp_maximum(range >> 16) << 16;
  if constexpr (kThreads > 32) {
    __shared__ u32 of_warps[kThreads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = range;
    __syncthreads();
    for (const u32 of_warp : of_warps) range = __vmaxu2(range, of_warp);
  }
  return range;
}

/// The range of the magnitudes that a thread has seen, as bits. Zero wraps around, and so is never
/// the smallest.
struct Magnitudes {
  u32 largest = 0;
  u32 below_smallest = 0x7F7FFFFF;

  NUMWEFT_DEVICE void note(const float (&numbers)[8]) {
#pragma unroll
    for (const float x : numbers) {
      const u32 magnitude = __float_as_uint(x) & 0x7FFFFFFF;
      largest = max(largest, magnitude);
      below_smallest = min(below_smallest, magnitude - 1);
    }
  }

  NUMWEFT_DEVICE u32 range() const {
    return largest >> 23 | (255 - ((below_smallest + 1) >> 23)) << 16;
  }
};

/// For x from -126 to 127.
NUMWEFT_DEVICE float power_of_two(int x) { return __int_as_float((x + 127) << 23); }

/// The exponents of the largest element of a and of b, and of the smallest that is not zero.
struct Exponents {
  static constexpr int kBias = 127;
  int highest[2];
  int lowest[2];

  template <int kThreads>
  NUMWEFT_DEVICE static Exponents of(const ExponentRanges& ranges) {
    u32 words[2] = {};
#pragma unroll 5
    for (int i = threadIdx.x % kThreads; i < ranges.blocks; i += kThreads) {
      const u32 word = ranges.of_blocks[i];
      words[0] = __vmaxu2(words[0], i < ranges.a_blocks ? word : 0);
      words[1] = __vmaxu2(words[1], i < ranges.a_blocks ? 0 : word);
    }
    Exponents found;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const u32 range = join_ranges<kThreads>(words[i]);
      found.highest[i] = int(range & 0xFFFF) - kBias;
      found.lowest[i] = 255 - int(range >> 16) - kBias;
    }
    return found;
  }

  /// No part and no sum overflows, and the last bit of every part and product is a normal number.
  NUMWEFT_DEVICE bool allow_exact_parts(int terms) const {
    return max(highest[0], highest[1]) < 127 && min(lowest[0], lowest[1]) - 23 >= -126 &&
           highest[0] + highest[1] + 2 + (32 - __clz(terms)) < 127 &&
           lowest[0] + lowest[1] - 46 >= -126;
  }

  /// The largest exponent that a scaled element may have. With one more, it might round to
  /// infinity.
  static constexpr int kHighestScaled = 14;

  /// Whether float16 parts of the operands times 2^scales keep the bound on a sum's error.
  NUMWEFT_DEVICE bool allow_scaled_parts(const int (&scales)[2], int terms) const {
    float inverses[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (highest[i] > 127 || lowest[i] < -126 || abs(scales[i]) > 126 ||
          highest[i] + scales[i] > kHighestScaled)
        return false;
      inverses[i] = power_of_two(min(max(-lowest[i] - scales[i], -60), 60));
    }
    // Subnormal parts make an element wrong by up to 2^-36. Its low part is then up to 2^-25, and
    // the product of low parts is left out. A term may lose half of what the bound allows.
    const float lost =
        0x1p-35F * (inverses[0] + inverses[1]) + 0x1p-50F * inverses[0] * inverses[1];
    return abs(scales[0] + scales[1]) <= 126 && lost <= 0x1p-24F * float(terms);
  }
};

/// After an exact split, sets `needs_fma`. One warp of the product's kernel calls it.
NUMWEFT_DEVICE void judge_exponents(const ExponentRanges& ranges) {
  const bool allows = Exponents::of<32>(ranges).allow_exact_parts(ranges.terms);
  if (threadIdx.x % 32 == 0) ranges.verdict->needs_fma = !allows;
}
