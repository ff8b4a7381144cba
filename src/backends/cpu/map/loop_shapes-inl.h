// The two ways to write a Loop. Highway includes this once for each instruction set.

#if defined(NUMWEFT_LOOP_SHAPES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_LOOP_SHAPES_INL_H
#undef NUMWEFT_LOOP_SHAPES_INL_H
#else
#define NUMWEFT_LOOP_SHAPES_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "backends/cpu/map/loops.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// From a function of elements, which the compiler vectorises. That spares the masks and changes
/// of width that comparisons and casts would need by hand.
template <class Function, class A, class B = void, class C = void>
void element_loop(void* result, const void* a, const void* b, const void* c, int64_t count) {
  const auto element = [=](int64_t i) HWY_ATTR {
    const A x = static_cast<const A*>(a)[i];
    if constexpr (std::is_void_v<B>) {
      return Function()(x);
    } else if constexpr (std::is_void_v<C>) {
      return Function()(x, static_cast<const B*>(b)[i]);
    } else {
      return Function()(x, static_cast<const B*>(b)[i], static_cast<const C*>(c)[i]);
    }
  };
  auto* results = static_cast<decltype(element(0))*>(result);
  // With one vector a turn, the loop's own instructions limit the simplest functions.
#pragma GCC ivdep
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) results[i] = element(i);
}

/// From a function of vectors. `Tag` counts the lanes, and `Function` gets it before the operands.
template <class Function, class Tag, class From, class To, int kArity = 1>
HWY_FLATTEN void vector_loop(void* result, const void* a, const void* b, const void* /*c*/,
                             int64_t count) {
  const hn::Rebind<From, Tag> from;
  const hn::Rebind<To, Tag> to;
  const auto* x = static_cast<const From*>(a);
  const auto* y = static_cast<const From*>(b);
  auto* results = static_cast<To*>(result);
  const auto compute = [&](const auto& load) HWY_ATTR {
    if constexpr (kArity == 1) {
      return Function()(to, load(x));
    } else {
      return Function()(to, load(x), load(y));
    }
  };
  const auto lanes = static_cast<int64_t>(hn::Lanes(from));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto whole = [&](const From* p) HWY_ATTR { return hn::LoadU(from, p + i); };
    hn::StoreU(compute(whole), to, results + i);
  }
  if (const auto rest = static_cast<size_t>(count - i); rest != 0) {
    const auto part = [&](const From* p) HWY_ATTR { return hn::LoadN(from, p + i, rest); };
    hn::StoreN(compute(part), to, results + i, rest);
  }
}

/// Calls `visit` with a value of the C++ type that holds `dtype`. A bool is a byte, and a narrow
/// float its bits.
template <class Visit>
auto visit_real_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case int8: return visit(int8_t{});
    case int16: return visit(int16_t{});
    case int32: return visit(int32_t{});
    case int64: return visit(int64_t{});
    case uint16:
    case float16:
    case bfloat16: return visit(uint16_t{});
    case uint32: return visit(uint32_t{});
    case uint64: return visit(uint64_t{});
    case float32: return visit(float{});
    case float64: return visit(double{});
    default: return visit(uint8_t{});
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
