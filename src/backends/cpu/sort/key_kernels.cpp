// Conversions between elements and their keys, compiled for each instruction set.

#include "backends/cpu/sort/sort_keys.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sort/key_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

template <class Bits>
void encode_range(const Bits* from, SortedKey<Bits>* to, int64_t count, const Keys<Bits> keys) {
  for (int64_t i = 0; i < count; ++i) to[i] = keys(from[i]);
}

template <class Bits>
void decode_range(const SortedKey<Bits>* from, Bits* to, int64_t count, const Keys<Bits> keys) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) to[i] = keys.element(from[i]);
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

template <class Bits>
void Keys<Bits>::encode(const Bits* from, SortedKey<Bits>* to, int64_t length) const {
  parallel_ranges(length, kGrainSize, [&](int64_t begin, int64_t end) {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(encode_range<Bits>)(from + begin, to + begin, end - begin,
                                                          *this);
  });
}

template <class Bits>
void Keys<Bits>::decode(const SortedKey<Bits>* from, Bits* to, int64_t length) const {
  parallel_ranges(length, kGrainSize, [&](int64_t begin, int64_t end) {
    HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(decode_range<Bits>)(from + begin, to + begin, end - begin,
                                                          *this);
  });
}

template class Keys<uint8_t>;
template class Keys<uint16_t>;
template class Keys<uint32_t>;
template class Keys<uint64_t>;

}  // namespace numweft::cpu
#endif
