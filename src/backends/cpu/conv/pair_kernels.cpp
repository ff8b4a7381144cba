// The microkernel for pairs of bfloat16, on processors where that is faster than float32.

#include "backends/cpu/conv/tile_kernels.h"

// Intel's BF16 instruction is no faster than widening to float32, so this is for AMD's alone.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS ~(HWY_AVX3_ZEN4 | HWY_SSE2 | HWY_NEON_WITHOUT_AES)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/pair_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/conv/tile_kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16
namespace {

/// The instruction takes subnormal factors and sums as zero.
struct Pairs {
  using Sum = float;
  using Vector = hn::Vec<hn::ScalableTag<Sum>>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    const hn::ScalableTag<Sum> tag;
    const hn::ScalableTag<hwy::bfloat16_t> terms;
    Vector unused = hn::Zero(tag);
    return hn::ReorderWidenMulAccumulate(tag, hn::BitCast(terms, a), hn::BitCast(terms, b), sums,
                                         unused);
  }
};

}  // namespace

PairKernel find_pair_kernel() { return run_width<Pairs, TileKind::kBroadcastA>; }
#else
PairKernel find_pair_kernel() { return nullptr; }
#endif

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_pair_kernel);

PairKernel pair_kernel() { return HWY_DYNAMIC_DISPATCH(find_pair_kernel)(); }

}  // namespace numweft::cpu
#endif
