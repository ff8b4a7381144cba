// Reads and writes an array's elements as vectors of float32. Highway includes this once for each
// instruction set.

#if defined(NUMWEFT_CONV_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_CONV_ELEMENTS_INL_H
#undef NUMWEFT_CONV_ELEMENTS_INL_H
#else
#define NUMWEFT_CONV_ELEMENTS_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Tag>;
using Halves = hn::Rebind<uint16_t, Tag>;
using Vector = hn::Vec<Tag>;
inline constexpr int64_t kLanes = hn::MaxLanes(Tag());

// An array's elements are floats, or the bits of bfloat16.

HWY_INLINE Vector read(const float* from, int64_t count) {
  return count == kLanes ? hn::LoadU(Tag(), from) : hn::LoadN(Tag(), from, count);
}
HWY_INLINE Vector read(const uint16_t* from, int64_t count) {
  const auto bits = count == kLanes ? hn::LoadU(Halves(), from) : hn::LoadN(Halves(), from, count);
  return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), bits)));
}

HWY_INLINE void write(Vector x, float* to, int64_t count) {
  count == kLanes ? hn::StoreU(x, Tag(), to) : hn::StoreN(x, Tag(), to, count);
}
/// Rounds to the nearest, with ties to even.
HWY_INLINE void write(Vector x, uint16_t* to, int64_t count) {
  const Words words;
  const auto bits = hn::BitCast(words, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded =
      hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(x)), hn::Set(words, 0x7FC00000),
                     hn::Add(hn::Add(bits, hn::Set(words, 0x7FFF)), odd));
  const auto halves = hn::TruncateTo(Halves(), hn::ShiftRight<16>(rounded));
  count == kLanes ? hn::StoreU(halves, Halves(), to) : hn::StoreN(halves, Halves(), to, count);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
