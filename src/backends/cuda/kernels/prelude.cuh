#pragma once

// What every generated kernel starts with. Narrow floats are held as their bits.

#define NUMWEFT_DEVICE __device__ __forceinline__

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real;
  T imag;
};

template <class To, class From>
NUMWEFT_DEVICE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Adjacent elements that move in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T lanes[kCount];
};

// The compiler splits a copy of a struct into its members, but leaves these types whole.
// clang-format off
template <int kBytes> struct Carrier;
template <> struct Carrier<1> { using Type = u8; };
template <> struct Carrier<2> { using Type = u16; };
template <> struct Carrier<4> { using Type = u32; };
template <> struct Carrier<8> { using Type = uint2; };
template <> struct Carrier<16> { using Type = uint4; };
// clang-format on

template <int kCount, class T>
NUMWEFT_DEVICE Pack<T, kCount> load(const T* from) {
  if constexpr (kCount == 1 || sizeof(T) >= 4) {
    return *reinterpret_cast<const Pack<T, kCount>*>(from);
  } else {
    using Bits = typename Carrier<sizeof(T) * kCount>::Type;
    return bit_cast<Pack<T, kCount>>(*reinterpret_cast<const Bits*>(from));
  }
}

/// In memory that another library shares, any byte but 0 is true.
template <int kCount>
NUMWEFT_DEVICE Pack<bool, kCount> load(const bool* from) {
  const Pack<u8, kCount> bytes = load<kCount>(reinterpret_cast<const u8*>(from));
  Pack<bool, kCount> bools;
#pragma unroll
  for (int i = 0; i < kCount; ++i) bools.lanes[i] = bytes.lanes[i] != 0;
  return bools;
}

template <int kCount, class T>
NUMWEFT_DEVICE void store(T* to, Pack<T, kCount> pack) {
  if constexpr (kCount == 1 || sizeof(T) >= 4) {
    *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
  } else {
    using Bits = typename Carrier<sizeof(T) * kCount>::Type;
    *reinterpret_cast<Bits*>(to) = bit_cast<Bits>(pack);
  }
}

/// The arguments of many launches of one kernel. `print_batched_kernel` describes it.
template <int kItems, int kWords>
struct BatchTable {
  u32 ends[kItems];
  u64 words[kItems][kWords];

  NUMWEFT_DEVICE int item_of_block() const {
    int item = 0;
#pragma unroll
    for (int left = kItems; left > 1; left -= left / 2)
      item += ends[item + left / 2 - 1] <= blockIdx.x ? left / 2 : 0;
    return item;
  }
  NUMWEFT_DEVICE u32 block_within(int item) const {
    return blockIdx.x - (item > 0 ? ends[item - 1] : 0);
  }
};

/// Declares `result` as a * b + c. NVRTC turns a long transform into PTX in about half the time
/// that `fmaf` takes. It is a macro because a function gives back nearly all of that gain.
#define NUMWEFT_HIDDEN_FMA(result, a, b, c) \
  float result;                             \
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c))

NUMWEFT_DEVICE float widen_float16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

NUMWEFT_DEVICE u16 narrow_to_float16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

NUMWEFT_DEVICE float widen_bfloat16(u16 bits) { return __uint_as_float(u32{bits} << 16); }

NUMWEFT_DEVICE u16 narrow_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}

NUMWEFT_DEVICE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The instruction gives 20 bits, and a step of the third order trebles them.
NUMWEFT_DEVICE double rough_reciprocal(double x) {
  double first;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(first) : "d"(x));
  const double error = fma(-x, first, 1.0);
  return fma(fma(error, error, error), first, first);
}

/// The quotient without the branch that `/` has, which would keep the divisions of an epilogue from
/// overlapping. It is within 2 units at the ends of the range, and elsewhere nearly always rounded
/// correctly: always, where it is exact.
NUMWEFT_DEVICE float divide_in_line(float a, float b) {
  float rough;
  asm("div.full.f32 %0, %1, %2;" : "=f"(rough) : "f"(a), "f"(b));
  const float correction = fmaf(-rough, b, a) * rough_reciprocal(b);
  return fabsf(correction) < fabsf(rough) ? rough + correction : rough;
}

NUMWEFT_DEVICE float invert_in_line(float x) {
  float rough;
  asm("rcp.approx.f32 %0, %1;" : "=f"(rough) : "f"(x));
  const float residual = fmaf(-rough, x, 1);
  return fabsf(residual) < 1 ? fmaf(rough, residual, rough) : rough;
}

/// For a result of 16 bits. Its error is about what the rounding of x causes, and below 2^-126 it
/// is 0.
NUMWEFT_DEVICE float quick_sigmoid(float x) {
  x *= -1.4426950408889634F;
  asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 0f3F800000; rcp.approx.ftz.f32 %0, %0;"
      : "+f"(x));
  return x;
}

// NaN wins. Of two zeros, either may come out.
#if __CUDA_ARCH__ >= 800
NUMWEFT_DEVICE float loose_minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
NUMWEFT_DEVICE float loose_maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
NUMWEFT_DEVICE float loose_minimum(float a, float b) { return (a < b) | (a != a) ? a : b; }
NUMWEFT_DEVICE float loose_maximum(float a, float b) { return (a > b) | (a != a) ? a : b; }
#endif

// From Hopper on, a kernel may start while the one before it is still running. Each must call
// `wait_for_earlier_kernels` before it touches global memory.

NUMWEFT_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

NUMWEFT_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
