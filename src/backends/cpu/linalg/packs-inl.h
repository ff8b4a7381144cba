// Vectors of real or complex numbers, and matrices of them. Highway includes this once for each
// instruction set.

#if defined(NUMWEFT_PACKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_PACKS_INL_H
#undef NUMWEFT_PACKS_INL_H
#else
#define NUMWEFT_PACKS_INL_H
#endif

#include <hwy/highway.h>

#include <complex>
#include <cstring>

#include "backends/cpu/runtime/memory.h"
#include "core/shapes.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The real parts fill one vector, and any imaginary parts another, so products need no shuffles.
template <class T>
struct Pack {
  using Real = decltype(std::real(T()));
  using Tag = hn::ScalableTag<Real>;
  static constexpr int kParts = std::is_same_v<T, Real> ? 1 : 2;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());

  hn::Vec<Tag> parts[kParts];  // NOLINT(modernize-avoid-c-arrays): a template would drop attributes

  static HWY_INLINE Pack all(T x) {
    Pack pack;
    pack.parts[0] = hn::Set(Tag(), std::real(x));
    if constexpr (kParts == 2) pack.parts[1] = hn::Set(Tag(), x.imag());
    return pack;
  }

  /// Adds a b, or conj(a) b.
  template <bool kConjugates = false>
  HWY_INLINE void add_product(const Pack& a, const Pack& b) {
    for (int i = 0; i < kParts; ++i) parts[i] = hn::MulAdd(a.parts[0], b.parts[i], parts[i]);
    if constexpr (kParts == 2) {
      const auto imaginary = kConjugates ? hn::Neg(a.parts[1]) : a.parts[1];
      parts[0] = hn::NegMulAdd(imaginary, b.parts[1], parts[0]);
      parts[1] = hn::MulAdd(imaginary, b.parts[0], parts[1]);
    }
  }

  HWY_INLINE void add(const Pack& other) {
    for (int i = 0; i < kParts; ++i) parts[i] = hn::Add(parts[i], other.parts[i]);
  }

  HWY_INLINE T total() const {
    const Real real = hn::ReduceSum(Tag(), parts[0]);
    if constexpr (kParts == 2) return {real, hn::ReduceSum(Tag(), parts[1])};
    return real;
  }
};

/// A view of numbers that lie in packs.
template <class T>
struct Column {
  using Real = Pack<T>::Real;
  static constexpr int64_t kLanes = Pack<T>::kLanes;

  Pack<T>* packs;

  T get(int64_t i) const {
    if constexpr (Pack<T>::kParts == 2) return {*place(i), place(i)[kLanes]};
    return *place(i);
  }
  void set(int64_t i, T x) const {
    *place(i) = std::real(x);
    if constexpr (Pack<T>::kParts == 2) place(i)[kLanes] = x.imag();
  }

 private:
  Real* place(size_t i) const { return reinterpret_cast<Real*>(packs + i / kLanes) + i % kLanes; }
};

/// A column-major matrix of packs. It starts as zeros, which also pad each column's last pack.
template <class T>
class PackedMatrix {
 public:
  PackedMatrix(int64_t rows, int64_t columns)
      : height_(ceil_div(rows, Pack<T>::kLanes)), memory_(Scratch::counted(bytes(columns))) {
    std::memset(memory_.data(), 0, bytes(columns));
  }

  /// The number of packs in a column.
  int64_t height() const { return height_; }
  Column<T> operator[](int64_t column) const {
    return {reinterpret_cast<Pack<T>*>(memory_.data()) + column * height_};
  }

 private:
  int64_t bytes(int64_t columns) const { return columns * height_ * int64_t{sizeof(Pack<T>)}; }

  int64_t height_;
  Scratch memory_;
};

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
