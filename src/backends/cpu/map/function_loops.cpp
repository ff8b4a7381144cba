// The named functions. Highway's functions are wrong for NaN and out of range, so these are
// our own and SLEEF's.

// Only with these does GCC weave together the vectors of `interleaved_loop`. Older versions forget
// the command line's options here, so the one that decides results is repeated.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off")
#endif

#include <algorithm>
#include <array>

#include "backends/cpu/map/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map/function_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/map/float_functions-inl.h"
#include "backends/cpu/map/loop_shapes-inl.h"
#include "backends/cpu/map/ordinary_functions-inl.h"

// sleef.h declares only what the whole file is compiled for, so each target declares its own.
#undef NUMWEFT_SLEEF_F32
#undef NUMWEFT_SLEEF_F64
#if HWY_TARGET == HWY_AVX3
#define NUMWEFT_SLEEF_F32(name, ulp) Sleef_##name##f16_##ulp##avx512f
#define NUMWEFT_SLEEF_F64(name, ulp) Sleef_##name##d8_##ulp##avx512f
#elif HWY_TARGET == HWY_AVX2
#define NUMWEFT_SLEEF_F32(name, ulp) Sleef_##name##f8_##ulp##avx2
#define NUMWEFT_SLEEF_F64(name, ulp) Sleef_##name##d4_##ulp##avx2
#elif HWY_TARGET == HWY_SSE2
#define NUMWEFT_SLEEF_F32(name, ulp) Sleef_##name##f4_##ulp##sse2
#define NUMWEFT_SLEEF_F64(name, ulp) Sleef_##name##d2_##ulp##sse2
#elif HWY_ARCH_ARM_A64
#define NUMWEFT_SLEEF_F32(name, ulp) Sleef_##name##f4_##ulp##advsimd
#define NUMWEFT_SLEEF_F64(name, ulp) Sleef_##name##d2_##ulp##advsimd
#else
#error "numweft's CPU back end is for x86-64 and AArch64"
#endif

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

using Doubles = hn::Vec<hn::ScalableTag<double>>;
using RawFloats = decltype(Floats::raw);
using RawDoubles = decltype(Doubles::raw);

#define NUMWEFT_DECLARE_UNARY(name, ulp)                        \
  extern "C" RawFloats NUMWEFT_SLEEF_F32(name, ulp)(RawFloats); \
  extern "C" RawDoubles NUMWEFT_SLEEF_F64(name, ulp)(RawDoubles);
#define NUMWEFT_DECLARE_BINARY(name, ulp)                                  \
  extern "C" RawFloats NUMWEFT_SLEEF_F32(name, ulp)(RawFloats, RawFloats); \
  extern "C" RawDoubles NUMWEFT_SLEEF_F64(name, ulp)(RawDoubles, RawDoubles);
NUMWEFT_UNARY_FUNCTIONS(NUMWEFT_DECLARE_UNARY)
NUMWEFT_BINARY_FUNCTIONS(NUMWEFT_DECLARE_BINARY)

namespace {

template <ir::Function kFunction>
struct Exact {
  auto operator()(auto /*tag*/, auto x) const {
    if constexpr (kFunction == ir::Function::fabs) return hn::Abs(x);
    if constexpr (kFunction == ir::Function::sqrt) return hn::Sqrt(x);
    if constexpr (kFunction == ir::Function::floor) return hn::Floor(x);
    if constexpr (kFunction == ir::Function::ceil) return hn::Ceil(x);
    if constexpr (kFunction == ir::Function::trunc) return hn::Trunc(x);
    if constexpr (kFunction == ir::Function::rint) return hn::Round(x);
  }
};

template <auto kFunction>
struct Sleef {
  template <class Tag>
  auto operator()(Tag /*tag*/, auto... x) const {
    return hn::Vec<Tag>{kFunction(x.raw...)};
  }
};

/// A function of `Ordinary`, with a careful one for the lanes that it leaves.
template <auto kOrdinary, auto kCareful>
struct OrdinaryFirst {
  template <class Tag>
  auto operator()(Tag tag, auto... x) const {
    const auto [value, is_right] = kOrdinary(x...);
    if (HWY_LIKELY(hn::AllTrue(tag, is_right))) return value;
    return hn::IfThenElse(is_right, value, Sleef<kCareful>()(tag, x...));
  }
};

/// A function's steps each wait for the one before, and a processor looks too short a way ahead to
/// fill those waits from the next vectors. So this takes several at once, with `kOrdinary`. It
/// leaves to `OneByOne` the last of them, and any that have a lane which is not ordinary.
template <auto kOrdinary, class OneByOne, class T, int kArity>
HWY_FLATTEN void interleaved_loop(void* result, const void* a, const void* b, const void* /*c*/,
                                  int64_t count) {
  constexpr int kVectors = 4;
  using Tag = hn::ScalableTag<T>;
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  const auto* const x = static_cast<const T*>(a);
  const auto* const y = kArity == 2 ? static_cast<const T*>(b) : x;
  auto* const results = static_cast<T*>(result);
  const auto is_done_at_once = [&](int64_t first) HWY_ATTR {
    std::array<typename Ordinary<T>::Result, kVectors> found;
    auto are_right = hn::Not(hn::MaskFalse(Tag()));
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const auto load = [&](const T* from)
                            HWY_ATTR { return hn::LoadU(Tag(), from + first + i * lanes); };
      if constexpr (kArity == 1) {
        found[i] = kOrdinary(load(x));
      } else {
        found[i] = kOrdinary(load(x), load(y));
      }
      are_right = hn::And(are_right, found[i].is_right);
    }
    if (HWY_UNLIKELY(!hn::AllTrue(Tag(), are_right))) return false;
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i)
      hn::StoreU(found[i].value, Tag(), results + first + i * lanes);
    return true;
  };
  for (int64_t first = 0; first < count; first += kVectors * lanes) {
    const int64_t length = std::min(count - first, kVectors * lanes);
    if (length < kVectors * lanes || !is_done_at_once(first))
      vector_loop<OneByOne, Tag, T, T, kArity>(results + first, x + first, y + first, nullptr,
                                               length);
  }
}

template <auto kOrdinary, auto kCareful, class T, int kArity>
constexpr Loop kOrdinaryLoop =
    interleaved_loop<kOrdinary, OrdinaryFirst<kOrdinary, kCareful>, T, kArity>;

Ordinary<float>::Result erfc_of_any(Floats x) {
  return {FloatErfc()(FloatTag(), x), hn::Not(hn::MaskFalse(FloatTag()))};
}

template <class ForFloats, class ForDoubles, int kArity>
Loop loop_for(DType type) {
  if (type == float32) return vector_loop<ForFloats, hn::ScalableTag<float>, float, float, kArity>;
  return vector_loop<ForDoubles, hn::ScalableTag<double>, double, double, kArity>;
}

Loop own_float_loop(ir::Function function) {
  switch (function) {
    case ir::Function::exp: return vector_loop<FloatExp, FloatTag, float, float>;
    case ir::Function::exp2: return vector_loop<FloatExp2, FloatTag, float, float>;
    case ir::Function::log: return vector_loop<FloatLog, FloatTag, float, float>;
    case ir::Function::erfc: return interleaved_loop<&erfc_of_any, FloatErfc, float, 1>;
    default: return nullptr;
  }
}

}  // namespace

#define NUMWEFT_EXACT_CASE(name) \
  case ir::Function::name:       \
    return loop_for<Exact<ir::Function::name>, Exact<ir::Function::name>, 1>(type);
#define NUMWEFT_SLEEF_CASE(name, ulp, arity)                                                  \
  case ir::Function::name:                                                                    \
    return loop_for<Sleef<NUMWEFT_SLEEF_F32(name, ulp)>, Sleef<NUMWEFT_SLEEF_F64(name, ulp)>, \
                    arity>(type);
#define NUMWEFT_ORDINARY_CASE(name, ulp, arity)                                                    \
  case ir::Function::name:                                                                         \
    return type == float32                                                                         \
               ? kOrdinaryLoop<&Ordinary<float>::name, NUMWEFT_SLEEF_F32(name, ulp), float, arity> \
               : kOrdinaryLoop<&Ordinary<double>::name, NUMWEFT_SLEEF_F64(name, ulp), double,      \
                               arity>;
#define NUMWEFT_UNARY_CASE(name, ulp) NUMWEFT_SLEEF_CASE(name, ulp, 1)
#define NUMWEFT_BINARY_CASE(name, ulp) NUMWEFT_SLEEF_CASE(name, ulp, 2)

Loop find_function(ir::Function function, DType type) {
  if (const Loop own = own_float_loop(function); own != nullptr && type == float32) return own;
  switch (function) {
    NUMWEFT_ORDINARY_CASE(expm1, u10, 1)
    NUMWEFT_ORDINARY_CASE(log1p, u10, 1)
    NUMWEFT_ORDINARY_CASE(tanh, u10, 1)
    NUMWEFT_ORDINARY_CASE(asin, u10, 1)
    NUMWEFT_ORDINARY_CASE(acos, u10, 1)
    // It waits for the square root's unit, which more vectors would not help.
    case ir::Function::hypot:
      return loop_for<OrdinaryFirst<&Ordinary<float>::hypot, NUMWEFT_SLEEF_F32(hypot, u05)>,
                      OrdinaryFirst<&Ordinary<double>::hypot, NUMWEFT_SLEEF_F64(hypot, u05)>, 2>(
          type);
#if HWY_NATIVE_FMA
      // These need the exact error of a product.
      NUMWEFT_ORDINARY_CASE(atan, u10, 1)
      NUMWEFT_ORDINARY_CASE(atan2, u10, 2)
      NUMWEFT_ORDINARY_CASE(cbrt, u10, 1)
      NUMWEFT_ORDINARY_CASE(pow, u10, 2)
#endif
    default: break;
  }
  switch (function) {
    NUMWEFT_EXACT_FUNCTIONS(NUMWEFT_EXACT_CASE)
    NUMWEFT_UNARY_FUNCTIONS(NUMWEFT_UNARY_CASE)
    NUMWEFT_BINARY_FUNCTIONS(NUMWEFT_BINARY_CASE)
  }
  return nullptr;
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_function);

Loop find_function_loop(ir::Function function, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_function)(function, type);
}

}  // namespace numweft::cpu
#endif
