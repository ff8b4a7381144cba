// Stockham FFT passes, with a separate line in each SIMD lane, so that no shuffles are needed.
// Highway includes this once for each instruction set.

#if defined(NUMWEFT_FFT_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_FFT_LANES_INL_H
#undef NUMWEFT_FFT_LANES_INL_H
#else
#define NUMWEFT_FFT_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "backends/cpu/runtime/memory.h"
#include "core/strided_copy.h"
#include "primitives/fft.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// With wider vectors, the lines would overflow the L2 cache.
inline constexpr int kVectorBytes = std::min<int>(HWY_MAX_BYTES, 32);

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Doubles [[gnu::vector_size(kVectorBytes)]] = double;

template <class T>
using Root = stockham::Complex<T>;
template <class T>
using InLanes = stockham::Complex<std::conditional_t<std::is_same_v<T, float>, Floats, Doubles>>;
template <class T>
inline constexpr int64_t kLanes = kVectorBytes / sizeof(T);

template <class T>
Root<T>* numbers_of(const Tensor& x) {
  return reinterpret_cast<Root<T>*>(address_of(x));
}

/// A batch of lines, one in each SIMD lane, with room for one extra element.
template <class T>
class Lanes {
 public:
  using Number = InLanes<T>;

  /// `roots` are the `root_count` roots of unity, and `length` must divide that count.
  Lanes(int64_t length, const Root<T>* roots, int64_t root_count)
      : n_(length),
        memory_(2 * (n_ + 1) * sizeof(Number)),
        roots_(roots),
        root_count_(root_count),
        from_(reinterpret_cast<Number*>(memory_.data())),
        to_(from_ + n_ + 1) {}

  Number& operator[](int64_t k) const { return from_[k]; }

  /// Transposes `lines` consecutive lines of `count` elements into the lanes.
  void load(Root<T>* first, int64_t lines, int64_t count) {
    if (lines < kLanes<T>) std::fill_n(from_, count, Number{});
    strided_copy({bytes(from_), kLanes<T>, 1}, {bytes(first), 1, 2 * count}, 2 * count, lines,
                 sizeof(T));
  }
  void store(Root<T>* first, int64_t lines, int64_t count) const {
    strided_copy({bytes(first), 2 * count, 1}, {bytes(from_), 1, kLanes<T>}, lines, 2 * count,
                 sizeof(T));
  }

  /// Each of the first `count` elements becomes `element(k)`, which may read all the old ones.
  HWY_INLINE void replace(int64_t count, const auto& element) {
    for (int64_t k = 0; k < count; ++k) to_[k] = element(k);
    std::swap(from_, to_);
  }

  void transform() {
    span_ = 1;
    run_passes(FftPasses(n_), std::make_index_sequence<kFftRadices.size()>());
  }

 private:
  static std::byte* bytes(void* data) { return static_cast<std::byte*>(data); }

  template <size_t... kIndices>
  void run_passes(const FftPasses& passes, std::index_sequence<kIndices...> /*indices*/) {
    (run<kFftRadices[kIndices]>(passes.counts[kIndices]), ...);
  }

  template <int kRadix>
  void run(int count) {
    const int64_t part = n_ / kRadix;
    for (; count > 0; --count, span_ *= kRadix, std::swap(from_, to_)) {
      const int64_t span = span_;
      const int64_t step = root_count_ / (span * kRadix);
      const Root<T>* const roots = roots_;
      for (int64_t start = 0; start < part; start += span) {
        const Number* const from = from_ + start;
        Number* const to = to_ + start * kRadix;
        for (int64_t k = 0; k < span; ++k) {
          std::array<Number, kRadix> a;
#pragma GCC unroll 8
          for (int r = 0; r < kRadix; ++r)
            a[r] = r == 0 || k == 0 ? from[k + r * part] : from[k + r * part] * roots[k * r * step];
          stockham::butterfly<T>(a);
#pragma GCC unroll 8
          for (int r = 0; r < kRadix; ++r) to[k + r * span] = a[r];
        }
      }
    }
  }

  int64_t n_;
  Scratch memory_;
  const Root<T>* roots_;
  int64_t root_count_;
  Number* from_;
  Number* to_;
  /// The length of the transforms that the passes so far have made.
  int64_t span_ = 1;
};

/// Changes a twiddle factor so that `untangled` does its inverse, as a complex-to-real transform
/// needs.
template <class V>
HWY_INLINE stockham::Complex<V> for_tangling(const stockham::Complex<V>& root) {
  return {-root.re, root.im};
}

}  // namespace
}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
