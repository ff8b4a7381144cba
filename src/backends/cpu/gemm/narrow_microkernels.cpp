// Microkernels that read int8 and bfloat16 as they are, with the processor's dot-product
// instructions if it has them.

#include "backends/cpu/gemm/microkernels.h"
#include "base/machine.h"

// Only this file gains from two more targets: AVX-512 with VNNI, and AMD's with BF16 as well.
// Intel's BF16 instruction is no faster than widening to float32.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  ~(HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/narrow_microkernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/microkernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

/// Four products of int8 to a lane. The instruction wants one factor unsigned, so it is given
/// b + 128, and 128 times the sum of each row of a is taken off afterwards. Sums wrap, so this is
/// exact.
struct Int8Quads {
  using Term = int8_t;
  using Sum = uint32_t;
  using Tag = hn::ScalableTag<Sum>;
  using Vector = hn::Vec<Tag>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    const hn::ScalableTag<int32_t> wide;
    const auto raised = hn::Xor(b, hn::Set(Tag(), 0x80808080U));
    auto result = hn::SumOfMulQuadAccumulate(wide, hn::BitCast(hn::ScalableTag<uint8_t>(), raised),
                                             hn::BitCast(hn::ScalableTag<Term>(), a),
                                             hn::BitCast(wide, sums));
#if HWY_TARGET <= HWY_AVX3
    // GCC would otherwise keep each sum twice, as two vector types, and run out of registers.
    asm("" : "+v"(result.raw));
#endif
    return hn::BitCast(Tag(), result);
  }

  static void correct(const GemmBlock& block) {
    const Tag tag;
    const hn::ScalableTag<Term> terms;
    const auto depth = static_cast<size_t>(block.depth);
    const auto columns = static_cast<size_t>(block.columns);
    for (int64_t row = 0; row < block.rows; ++row) {
      // The excess is what a column of zeros would get.
      const Term* const a = static_cast<const Term*>(block.a) + row * block.a_stride;
      Vector sums = hn::Zero(tag);
      for (size_t k = 0; k < depth; k += hn::Lanes(terms))
        sums =
            multiply_add(hn::BitCast(tag, hn::LoadN(terms, a + k, depth - k)), hn::Zero(tag), sums);
      const Vector excess = hn::Set(tag, static_cast<Sum>(block.sign) * hn::ReduceSum(tag, sums));
      Sum* const c = static_cast<Sum*>(block.c) + row * block.c_stride;
      for (size_t j = 0; j < columns; j += hn::Lanes(tag))
        hn::StoreN(hn::Sub(hn::LoadN(tag, c + j, columns - j), excess), tag, c + j, columns - j);
    }
  }
};

/// Two products of bfloat16 to a lane. A bfloat16 is the upper half of a float32.
struct WidenedPairs {
  using Term = uint16_t;
  using Sum = float;
  using Tag = hn::ScalableTag<Sum>;
  using Vector = hn::Vec<Tag>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    return hn::MulAdd(second(a), second(b), hn::MulAdd(first(a), first(b), sums));
  }
  static void correct(const GemmBlock& /*block*/) {}

 private:
  using Bits = hn::ScalableTag<uint32_t>;
  static HWY_INLINE Vector first(Vector pairs) {
    return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::BitCast(Bits(), pairs)));
  }
  static HWY_INLINE Vector second(Vector pairs) {
    return hn::And(pairs, hn::BitCast(Tag(), hn::Set(Bits(), 0xFFFF0000U)));
  }
};

#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16
/// The same in one instruction, which takes subnormal factors and sums as zero.
struct NativePairs : WidenedPairs {
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    const hn::ScalableTag<hwy::bfloat16_t> terms;
    Vector unused = hn::Zero(Tag());
    return hn::ReorderWidenMulAccumulate(Tag(), hn::BitCast(terms, a), hn::BitCast(terms, b), sums,
                                         unused);
  }
};
#endif

#if HWY_ARCH_ARM_A64 && (HWY_TARGET & HWY_ALL_NEON)
// Highway has Arm's dot products only in a target that needs both, and many processors have just
// the first. So they are written in assembly, and each is chosen by itself.
#define NUMWEFT_ARM_DOT(instruction) \
  asm(".arch armv8.6-a+fp16+sve2\n" instruction : "+w"(sums.raw) : "w"(a.raw), "w"(b.raw))

struct SignedQuads : Int8Quads {
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    NUMWEFT_ARM_DOT("sdot %0.4s, %1.16b, %2.16b");
    return sums;
  }
  static void correct(const GemmBlock& /*block*/) {}
};

/// The instruction takes subnormal factors and sums as zero, and rounds to odd.
struct NativePairs : WidenedPairs {
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    NUMWEFT_ARM_DOT("bfdot %0.4s, %1.8h, %2.8h");
    return sums;
  }
};
#endif

}  // namespace

Microkernels find_narrow_microkernels(DType dtype) {
  Microkernels kernels{};
#if HWY_ARCH_ARM_A64 && (HWY_TARGET & HWY_ALL_NEON)
  if (dtype == int8 && has_arm_dot_products()) return Tiles<SignedQuads>::kernels();
  if (dtype == bfloat16 && has_arm_bfloat16())
    kernels.outer_products = Tiles<NativePairs>::outer_products;
#endif
  if (dtype == int8) return Tiles<Int8Quads>::kernels();
  if (dtype != bfloat16) return kernels;
#if HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16
  kernels.outer_products = Tiles<NativePairs>::outer_products;
#endif
  kernels.panel_width = Tiles<WidenedPairs>::kPanelWidth;
  // Dot products wait for memory, so widening costs them nothing.
  kernels.dot_products = Tiles<WidenedPairs>::dot_products;
  return kernels;
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_narrow_microkernels);

Microkernels narrow_microkernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_narrow_microkernels)(dtype);
}

}  // namespace numweft::cpu
#endif
