// The named functions, and the folds of a row. Highway's functions are wrong for NaN and out of
// range, so most of these are SLEEF's.

#include <array>
#include <limits>

#include "backends/cpu/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/function_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/float_functions-inl.h"
#include "backends/cpu/loop_shapes-inl.h"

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

/// Leaves the sum or the maximum of the elements, or the sum of their squares, in the first element
/// of the result.
template <class T, bool kSums, bool kSquares = false>
void row_loop(void* result, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  const hn::ScalableTag<T> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const T* x = static_cast<const T*>(a);
  // Halves keep the error of a long sum from growing with its length.
  if (kSums && count > 8192) {
    const int64_t half = count / 128 * 64;
    std::array<T, 2> sums;
    row_loop<T, kSums, kSquares>(sums.data(), x, nullptr, nullptr, half);
    row_loop<T, kSums, kSquares>(&sums[1], x + half, nullptr, nullptr, count - half);
    *static_cast<T*>(result) = sums[0] + sums[1];
    return;
  }
  const auto identity = hn::Set(tag, kSums ? T{0} : -std::numeric_limits<T>::infinity());
  // A vector maximum may drop NaN, so it is looked for apart.
  auto is_nan = hn::MaskFalse(tag);
  const auto join = [&](auto total, auto next) HWY_ATTR {
    if constexpr (!kSums) is_nan = hn::Or(is_nan, hn::IsNaN(next));
    return kSums ? hn::Add(total, next) : hn::Max(total, next);
  };
  const auto fold = [&](auto total, auto next)
                        HWY_ATTR { return join(total, kSquares ? hn::Mul(next, next) : next); };
  auto first = identity;
  auto second = identity;
  auto third = identity;
  auto fourth = identity;
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    first = fold(first, hn::LoadU(tag, x + i));
    second = fold(second, hn::LoadU(tag, x + i + lanes));
    third = fold(third, hn::LoadU(tag, x + i + 2 * lanes));
    fourth = fold(fourth, hn::LoadU(tag, x + i + 3 * lanes));
  }
  for (; i < count; i += lanes) first = fold(first, hn::LoadNOr(identity, tag, x + i, count - i));
  const auto total = join(join(first, second), join(third, fourth));
  const T value = kSums ? hn::ReduceSum(tag, total) : hn::ReduceMax(tag, total);
  *static_cast<T*>(result) =
      hn::AllFalse(tag, is_nan) ? value : std::numeric_limits<T>::quiet_NaN();
}

template <class ForFloats, class ForDoubles, int kArity>
Loop loop_for(DType type) {
  if (type == float32) return vector_loop<ForFloats, hn::ScalableTag<float>, float, float, kArity>;
  return vector_loop<ForDoubles, hn::ScalableTag<double>, double, double, kArity>;
}

}  // namespace

#define NUMWEFT_EXACT_CASE(name) \
  case ir::Function::name:       \
    return loop_for<Exact<ir::Function::name>, Exact<ir::Function::name>, 1>(type);
#define NUMWEFT_SLEEF_CASE(name, ulp, arity)                                                  \
  case ir::Function::name:                                                                    \
    return loop_for<Sleef<NUMWEFT_SLEEF_F32(name, ulp)>, Sleef<NUMWEFT_SLEEF_F64(name, ulp)>, \
                    arity>(type);
#define NUMWEFT_UNARY_CASE(name, ulp) NUMWEFT_SLEEF_CASE(name, ulp, 1)
#define NUMWEFT_BINARY_CASE(name, ulp) NUMWEFT_SLEEF_CASE(name, ulp, 2)

Loop find_row_reduction(ir::Op op, DType type, bool squares) {
  if (squares) return type == float32 ? row_loop<float, true, true> : row_loop<double, true, true>;
  if (op == ir::Op::kRowSum)
    return type == float32 ? row_loop<float, true> : row_loop<double, true>;
  return type == float32 ? row_loop<float, false> : row_loop<double, false>;
}

Loop find_function(ir::Function function, DType type) {
  if (type == float32) {
    if (function == ir::Function::exp) return vector_loop<FloatExp, FloatTag, float, float>;
    if (function == ir::Function::tanh) return vector_loop<FloatTanh, FloatTag, float, float>;
    if (function == ir::Function::erfc) return vector_loop<FloatErfc, FloatTag, float, float>;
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
HWY_EXPORT(find_row_reduction);

Loop find_row_loop(ir::Op op, DType type, bool squares) {
  return HWY_DYNAMIC_DISPATCH(find_row_reduction)(op, type, squares);
}

Loop find_function_loop(ir::Function function, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_function)(function, type);
}

}  // namespace numweft::cpu
#endif
