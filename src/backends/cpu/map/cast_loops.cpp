#include "backends/cpu/map/loops.h"
#include "core/dtypes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map/cast_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/map/loop_shapes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

template <class To>
struct Convert {
  To operator()(auto x) const { return static_cast<To>(x); }
};

/// In memory that another library shares, any byte but 0 is true.
template <class To>
struct FromBool {
  To operator()(uint8_t x) const { return static_cast<To>(x < 1 ? x : uint8_t{1}); }
};

#if HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128
// Where there is no instruction, Highway's emulation loses infinities and NaN.
constexpr Loop kWidenFloat16 = element_loop<Convert<float>, _Float16>;
constexpr Loop kNarrowToFloat16 = element_loop<Convert<_Float16>, float>;
#else
using Floats = hn::ScalableTag<float>;
struct WidenFloat16 {
  auto operator()(auto to, auto bits) const {
    return hn::PromoteTo(to, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
  }
};
struct NarrowToFloat16 {
  auto operator()(auto to, auto x) const {
    return hn::BitCast(to, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), x));
  }
};
constexpr Loop kWidenFloat16 = vector_loop<WidenFloat16, Floats, uint16_t, float>;
constexpr Loop kNarrowToFloat16 = vector_loop<NarrowToFloat16, Floats, float, uint16_t>;
#endif

struct WidenBfloat16 {
  uint32_t operator()(uint16_t bits) const { return uint32_t{bits} << 16; }
};

// By hand, because the AVX-512 instruction flushes subnormals to zero.
struct NarrowToBfloat16 {
  uint16_t operator()(uint32_t bits) const {
    const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return ((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded) >> 16;
  }
};

}  // namespace

Loop find_cast(DType from, DType to) {
  if (from == float16) return kWidenFloat16;
  if (to == float16) return kNarrowToFloat16;
  if (from == bfloat16) return element_loop<WidenBfloat16, uint16_t>;
  if (to == bfloat16) return element_loop<NarrowToBfloat16, uint32_t>;
  if (from == bool_) {
    return visit_real_type(
        to, []<class To>(To) -> Loop { return element_loop<FromBool<To>, uint8_t>; });
  }
  return visit_real_type(from, [&]<class From>(From) {
    // Between integers, the result's sign makes no difference to its bits.
    const bool wraps = std::is_integral_v<From> && is_integer(to);
    return visit_real_type(wraps ? unsigned_of_size(itemsize(to)) : to, []<class To>(To) -> Loop {
      if constexpr (!std::is_integral_v<From> || !std::is_integral_v<To> ||
                    std::is_unsigned_v<To>) {
        return element_loop<Convert<To>, From>;
      }
      return nullptr;
    });
  });
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_cast);

Loop find_cast_loop(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast)(from, to); }

}  // namespace numweft::cpu
#endif
