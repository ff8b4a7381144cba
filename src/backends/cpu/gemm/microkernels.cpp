#include "backends/cpu/gemm/microkernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/microkernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/microkernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Plain {
  using Term = T;
  using Sum = T;
  using Vector = hn::Vec<hn::ScalableTag<T>>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    return hn::MulAdd(a, b, sums);
  }
  static void correct(const GemmBlock& /*block*/) {}
};

}  // namespace

Microkernels find_gemm_microkernels(DType dtype) {
  if (dtype == float32) return Tiles<Plain<float>>::kernels();
  if (dtype == float64) return Tiles<Plain<double>>::kernels();
  if (dtype == complex64) return Tiles<Plain<float>, 2>::kernels();
  if (dtype == complex128) return Tiles<Plain<double>, 2>::kernels();
  return itemsize(dtype) == 4 ? Tiles<Plain<uint32_t>>::kernels()
                              : Tiles<Plain<uint64_t>>::kernels();
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {

HWY_EXPORT(find_gemm_microkernels);

Microkernels gemm_microkernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_gemm_microkernels)(dtype);
}

}  // namespace numweft::cpu
#endif
