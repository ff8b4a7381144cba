// Dot products of float32 rows with weights of one or two bytes, which are widened in registers.

#include "backends/cpu/weights/weight_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/weights/widening_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/cpu/weights/float16-inl.h"

using FloatTag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<FloatTag>;
constexpr int kLanes = hn::MaxLanes(FloatTag());
constexpr int kColumns = 4;

template <class T>
HWY_INLINE auto load_as(const std::byte* from) {
  return hn::LoadU(hn::Rebind<T, FloatTag>(), reinterpret_cast<const T*>(from));
}

template <DType kStored>
HWY_INLINE Vector load_widened(const std::byte* from) {
  const FloatTag floats;
  const hn::Rebind<uint16_t, FloatTag> halves;
  const hn::RebindToSigned<FloatTag> integers;
  if constexpr (kStored == int8 || kStored == uint8) {
    using Byte = std::conditional_t<kStored == int8, int8_t, uint8_t>;
    return hn::ConvertTo(floats, hn::PromoteTo(integers, load_as<Byte>(from)));
  } else if constexpr (kStored == bfloat16) {
    return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(integers, load_as<uint16_t>(from))));
  } else if constexpr (kStored == float16) {
    return widen_float16(floats, load_as<uint16_t>(from));
  } else if constexpr (kStored == float8_e5m2) {
    return widen_float16(floats, hn::ShiftLeft<8>(hn::PromoteTo(halves, load_as<uint8_t>(from))));
  } else {
    // Moved into a float16, the bits of an E4M3 stand for 1/256 of its value. A magnitude of all
    // ones is NaN, and adding 1 to that carries into the top bit of the exponent.
    const auto all = [&](uint16_t bits) HWY_ATTR { return hn::Set(halves, bits); };
    const auto moved = hn::ShiftLeft<7>(
        hn::BitCast(halves, hn::PromoteTo(hn::Rebind<int16_t, FloatTag>(), load_as<int8_t>(from))));
    const auto bits = hn::And(moved, all(0xBF80));
    return hn::Mul(widen_float16(floats, hn::OrAnd(bits, hn::Add(bits, all(0x80)), all(0x4000))),
                   hn::Set(floats, 256));
  }
}

template <DType kStored, int kRows>
HWY_NOINLINE void multiply_rows(const WeightStrip& strip, int64_t row, int64_t column) {
  constexpr int kSize = kStored == float16 || kStored == bfloat16 ? 2 : 1;
  const FloatTag floats;
  const float* x = static_cast<const float*>(strip.x) + row * strip.k;
  std::array<const std::byte*, kColumns> weights{};
  for (int j = 0; j < kColumns; ++j)
    weights[j] = strip.weights + std::min(column + j, strip.columns - 1) * strip.weight_stride;
  std::array<Vector, size_t{kRows} * kColumns> sums;
  sums.fill(hn::Zero(floats));
  for (int64_t k = 0; k < strip.k; k += kLanes) {
    // The next rows are fetched in the order of their addresses, which memory serves fastest.
#pragma GCC unroll 2
    for (int line = 0; line < kColumns * kLanes * kSize; line += 64)
      __builtin_prefetch(weights[0] + kColumns * (strip.weight_stride + k * kSize) + line);
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const Vector weight = load_widened<kStored>(weights[j] + k * kSize);
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        Vector& sum = sums[r * kColumns + j];
        sum = hn::MulAdd(weight, hn::LoadU(floats, x + r * strip.k + k), sum);
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kColumns; ++i) {
    strip.sums[(row + i / kColumns) * strip.sums_stride + column + i % kColumns] =
        hn::ReduceSum(floats, sums[i]);
  }
}

template <DType kStored>
void multiply(const WeightStrip& strip) {
  constexpr int kRows = kLanes == 16 ? 4 : 2;
  for (int64_t column = 0; column < strip.columns; column += kColumns) {
    int64_t row = 0;
    for (; row + kRows <= strip.rows; row += kRows)
      multiply_rows<kStored, kRows>(strip, row, column);
    for (; row < strip.rows; ++row) multiply_rows<kStored, 1>(strip, row, column);
  }
}

}  // namespace

StripKernel find_widening_kernel(DType dtype) {
  switch (dtype) {
    case int8: return multiply<int8>;
    case uint8: return multiply<uint8>;
    case float16: return multiply<float16>;
    case bfloat16: return multiply<bfloat16>;
    case float8_e5m2: return multiply<float8_e5m2>;
    default: return multiply<float8_e4m3fn>;
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_widening_kernel);

StripKernel widening_kernel(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_widening_kernel)(dtype);
}

}  // namespace numweft::cpu
#endif
