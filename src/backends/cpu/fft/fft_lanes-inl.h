// FFT passes with a separate line in each SIMD lane, so that they need no shuffles. Highway
// includes this once for each instruction set.

#if defined(NUMWEFT_FFT_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMWEFT_FFT_LANES_INL_H
#undef NUMWEFT_FFT_LANES_INL_H
#else
#define NUMWEFT_FFT_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "backends/cpu/fft/fft_plan.h"
#include "backends/cpu/runtime/cache.h"
#include "backends/cpu/runtime/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Complex = stockham::Complex<T>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

/// The grain for `count` equal tasks, each of which takes as long as `vectors` of numbers do in a
/// transform of a smooth length. The data moves between cores however few of them share it, so a
/// job is left to one thread or else shared by all.
inline int64_t grain_for(int64_t count, int64_t vectors) {
  constexpr int64_t kLeastShared = 768;
  constexpr int64_t kOfARange = 512;
  if (count * vectors < kLeastShared) return count;
  return std::clamp<int64_t>(count / threads_at_hand(), 1, ceil_div(kOfARange, vectors));
}

template <class T>
Complex<T>* numbers_of(const Tensor& x) {
  return reinterpret_cast<Complex<T>*>(address_of(x));
}

/// A complex number in each lane.
template <class T>
struct Number {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;

  Vector re;
  Vector im;

  static HWY_INLINE Number all(Complex<T> z) {
    return {hn::Set(Tag(), z.re), hn::Set(Tag(), z.im)};
  }

  /// Any count will do. The lanes after it get zeros.
  static HWY_INLINE Vector load_reals(const T* from, int64_t count) {
    return count >= kLanes<T> ? hn::LoadU(Tag(), from)
                              : hn::LoadN(Tag(), from, std::max<int64_t>(count, 0));
  }
  static HWY_INLINE void store_reals(Vector x, T* to, int64_t count) {
    count >= kLanes<T> ? hn::StoreU(x, Tag(), to)
                       : hn::StoreN(x, Tag(), to, std::max<int64_t>(count, 0));
  }
  static HWY_INLINE Number load(const Complex<T>* from, int64_t count) {
    const Vector low = load_reals(&from->re, 2 * count);
    const Vector high = load_reals(&from->re + kLanes<T>, 2 * count - kLanes<T>);
    return {hn::ConcatEven(Tag(), high, low), hn::ConcatOdd(Tag(), high, low)};
  }
  static HWY_INLINE Number load(const T* from, int64_t count) {
    return {load_reals(from, count), hn::Zero(Tag())};
  }
  HWY_INLINE void store(Complex<T>* to, int64_t count) const {
    store_reals(hn::InterleaveWholeLower(Tag(), re, im), &to->re, 2 * count);
    store_reals(hn::InterleaveWholeUpper(Tag(), re, im), &to->re + kLanes<T>,
                2 * count - kLanes<T>);
  }

  HWY_INLINE Number operator+(Number z) const { return {hn::Add(re, z.re), hn::Add(im, z.im)}; }
  HWY_INLINE Number operator-(Number z) const { return {hn::Sub(re, z.re), hn::Sub(im, z.im)}; }
  HWY_INLINE Number operator*(Number z) const {
    return {hn::NegMulAdd(im, z.im, hn::Mul(re, z.re)), hn::MulAdd(im, z.re, hn::Mul(re, z.im))};
  }
  HWY_INLINE Number scaled(T factor) const {
    return {hn::Mul(re, hn::Set(Tag(), factor)), hn::Mul(im, hn::Set(Tag(), factor))};
  }
  HWY_INLINE Number plus_scaled(Number z, T factor) const {
    const Vector factors = hn::Set(Tag(), factor);
    return {hn::MulAdd(z.re, factors, re), hn::MulAdd(z.im, factors, im)};
  }
  HWY_INLINE Number plus_i(Number z) const { return {hn::Sub(re, z.im), hn::Add(im, z.re)}; }
  HWY_INLINE Number minus_i(Number z) const { return {hn::Add(re, z.im), hn::Sub(im, z.re)}; }
  HWY_INLINE Number reversed() const { return {hn::Reverse(Tag(), re), hn::Reverse(Tag(), im)}; }
  /// Swapping real and imaginary parts before and after a forward transform gives the inverse.
  HWY_INLINE Number swapped_if(bool swaps) const { return swaps ? Number{im, re} : *this; }

  /// As `stockham::untangled`. With `tangles`, it is the step before an inverse transform.
  HWY_INLINE Number untangled(Number mirror, Number root, bool tangles) const {
    const Number other{mirror.re, hn::Neg(mirror.im)};
    return (*this + other).minus_i((*this - other) * (tangles ? root.mirrored() : root));
  }
  /// Turns root k of a real transform into root n - k.
  HWY_INLINE Number mirrored() const { return {hn::Neg(re), im}; }
};

/// The forward transform of a few numbers, in place.
template <class T, size_t kRadix>
HWY_INLINE void butterfly(std::array<Number<T>, kRadix>& a) {
  using N = Number<T>;
  if constexpr (kRadix == 2) {
    a = {a[0] + a[1], a[0] - a[1]};
  } else if constexpr (kRadix == 4) {
    const N even = a[0] + a[2];
    const N odd = a[1] + a[3];
    const N across = a[0] - a[2];
    const N around = a[1] - a[3];
    a = {even + odd, across.minus_i(around), even - odd, across.plus_i(around)};
  } else if constexpr (kRadix == 8) {
    constexpr T kHalfRoot = std::numbers::sqrt2_v<T> / 2;
    std::array<N, 4> even{a[0], a[2], a[4], a[6]};
    std::array<N, 4> odd{a[1], a[3], a[5], a[7]};
    butterfly<T>(even);
    butterfly<T>(odd);
    const N first = odd[1].minus_i(odd[1]);
    const N third = odd[3].plus_i(odd[3]);
    a = {even[0] + odd[0],        even[1].plus_scaled(first, kHalfRoot),
         even[2].minus_i(odd[2]), even[3].plus_scaled(third, -kHalfRoot),
         even[0] - odd[0],        even[1].plus_scaled(first, -kHalfRoot),
         even[2].plus_i(odd[2]),  even[3].plus_scaled(third, kHalfRoot)};
  } else {
    const std::array given = a;
#pragma GCC unroll 4
    for (size_t k = 1; k <= kRadix / 2; ++k) {
      a[0] = a[0] + (given[k] + given[kRadix - k]);
      N cosines = given[0];
      N sines = given[0];
#pragma GCC unroll 4
      for (size_t j = 1; j <= kRadix / 2; ++j) {
        const double angle = 2 * std::numbers::pi * static_cast<double>(j * k % kRadix) / kRadix;
        const auto sine = static_cast<T>(std::sin(angle));
        const N difference = given[j] - given[kRadix - j];
        cosines =
            cosines.plus_scaled(given[j] + given[kRadix - j], static_cast<T>(std::cos(angle)));
        sines = j == 1 ? difference.scaled(sine) : sines.plus_scaled(difference, sine);
      }
      a[k] = cosines.minus_i(sines);
      a[kRadix - k] = cosines.plus_i(sines);
    }
  }
}

/// One pass over each block of `count` numbers.
template <class T, int kRadix>
HWY_NOINLINE void run_pass(const typename FftPlan<T>::Pass& pass, Number<T>* x, int64_t count) {
  const int64_t part = pass.block / kRadix;
  const auto run = [part](Number<T>* at, const Complex<T>* twiddles, auto has_twiddles) HWY_ATTR {
    std::array<Number<T>, kRadix> a;
#pragma GCC unroll 8
    for (int r = 0; r < kRadix; ++r) a[r] = at[r * part];
    butterfly<T>(a);
#pragma GCC unroll 8
    for (int r = 0; r < kRadix; ++r)
      at[r * part] = has_twiddles && r > 0 ? a[r] * Number<T>::all(twiddles[r - 1]) : a[r];
  };
  const Complex<T>* const twiddles = pass.twiddles.data();
  for (const Number<T>* const end = x + count; x < end; x += part * kRadix) {
    run(x, twiddles, std::false_type());
    for (int64_t k = 1; k < part; ++k) run(x + k, twiddles + k * (kRadix - 1), std::true_type());
  }
}

/// The same for a larger prime, whose butterfly is a plain sum. Two results at a time hide latency.
template <class T>
HWY_NOINLINE void run_prime_pass(const typename FftPlan<T>::Pass& pass, Number<T>* x,
                                 int64_t count) {
  using N = Number<T>;
  const int radix = pass.radix;
  const int64_t part = pass.block / radix;
  const Complex<T>* const roots = pass.roots.data();
  std::array<N, FftTask::kLargestPrime / 2 + 1> sums;
  std::array<N, FftTask::kLargestPrime / 2 + 1> differences;
  for (int64_t i = 0; i < count / radix; ++i) {
    const int64_t k = i % part;
    N* const at = x + (i - k) * radix + k;
    const N first = at[0];
    for (int j = 1; j <= radix / 2; ++j) {
      sums[j] = at[j * part] + at[(radix - j) * part];
      differences[j] = at[j * part] - at[(radix - j) * part];
    }
    const auto store = [&](int r, N z) HWY_ATTR {
      at[r * part] = k > 0 && r > 0 ? z * N::all(pass.twiddles[k * (radix - 1) + r - 1]) : z;
    };
    for (int r = 0; r <= radix / 2; r += 2) {
      std::array<N, 2> cosines{first, first};
      std::array<N, 2> sines{N::all({}), N::all({})};
      std::array<int, 2> turns{};
      for (int j = 1; j <= radix / 2; ++j) {
#pragma GCC unroll 2
        for (int s = 0; s < 2; ++s) {
          turns[s] += r + s - (turns[s] + r + s >= radix ? radix : 0);
          cosines[s] = cosines[s].plus_scaled(sums[j], roots[turns[s]].re);
          sines[s] = sines[s].plus_scaled(differences[j], roots[turns[s]].im);
        }
      }
      store(r, r == 0 ? cosines[0] : cosines[0].plus_i(sines[0]));
      if (r > 0) store(radix - r, cosines[0].minus_i(sines[0]));
      if (r == radix / 2) break;
      store(r + 1, cosines[1].plus_i(sines[1]));
      store(radix - r - 1, cosines[1].minus_i(sines[1]));
    }
  }
}

/// Leaves element k of the spectrum at `plan.places[k]`. A block that fits the L1 cache gets all
/// its passes before the next is begun.
template <class T>
void transform(const FftPlan<T>& plan, Number<T>* x, size_t level = 0) {
  constexpr int64_t kCachedNumbers = (32 << 10) / sizeof(Number<T>);
  if (plan.passes.empty()) return;
  const int64_t count = plan.passes[level].block;
  for (; level < plan.passes.size(); ++level) {
    const auto& pass = plan.passes[level];
    switch (pass.radix) {
      case 2: run_pass<T, 2>(pass, x, count); break;
      case 3: run_pass<T, 3>(pass, x, count); break;
      case 4: run_pass<T, 4>(pass, x, count); break;
      case 5: run_pass<T, 5>(pass, x, count); break;
      case 7: run_pass<T, 7>(pass, x, count); break;
      case 8: run_pass<T, 8>(pass, x, count); break;
      default: run_prime_pass<T>(pass, x, count);
    }
    if (count <= kCachedNumbers) continue;
    for (int64_t first = 0; first < count; first += count / pass.radix)
      transform(plan, x + first, level + 1);
    return;
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): a template would drop the attributes of a vector

/// Each round interleaves the first half of the vectors with the second half.
template <class T>
HWY_INLINE void transpose(typename Number<T>::Vector (&square)[kLanes<T>]) {
  const hn::ScalableTag<T> tag;
#pragma GCC unroll 4
  for (int bit = 1; bit < kLanes<T>; bit *= 2) {
    typename Number<T>::Vector old[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) old[i] = square[i];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<T> / 2; ++i) {
      square[2 * i] = hn::InterleaveWholeLower(tag, old[i], old[i + kLanes<T> / 2]);
      square[2 * i + 1] = hn::InterleaveWholeUpper(tag, old[i], old[i + kLanes<T> / 2]);
    }
  }
}

/// Transposes `lines` consecutive lines of `length` reals into the lanes, where two of them make a
/// number unless `kIsReal`. It may write zeros to as many numbers after those as there are lanes.
/// `lines` counts all that this thread has left. Those after the lanes are prefetched, and no
/// further ones, since another thread would have to take them back.
template <bool kIsReal, class T>
HWY_NOINLINE void load_lines(const T* first, int64_t lines, int64_t length, bool swaps,
                             Number<T>* x) {
  const bool prefetches = lines > kLanes<T>;
  for (int64_t k = 0; k < length; k += kLanes<T>) {
    typename Number<T>::Vector square[kLanes<T>];
    const T* from = first + k;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      square[i] = Number<T>::load_reals(from, length - k);
      if (prefetches) __builtin_prefetch(from + length * kLanes<T>, 0, 2);
      from += i + 1 < lines ? length : 0;
    }
    transpose<T>(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; i += kIsReal ? 1 : 2) {
      *x++ =
          Number<T>{square[i], kIsReal ? Number<T>::all({}).im : square[i + 1]}.swapped_if(swaps);
    }
  }
}

/// The reverse of that, where `element(k)` gives the numbers.
template <class T>
HWY_INLINE void store_lines(Complex<T>* first, int64_t lines, int64_t length, const auto& element) {
  const bool prefetches = lines > kLanes<T>;
  for (int64_t k = 0; k < length; k += kLanes<T> / 2) {
    typename Number<T>::Vector square[kLanes<T>];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<T> / 2; ++i) {
      const Number<T> z = element(std::min(k + i, length - 1));
      square[2 * i] = z.re;
      square[2 * i + 1] = z.im;
    }
    transpose<T>(square);
    T* to = &first[k].re;
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i, to += 2 * length) {
      if (i < lines) Number<T>::store_reals(square[i], to, 2 * (length - k));
      if (prefetches) prefetch_for_writing(to + 2 * length * kLanes<T>);
    }
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

/// Neighbouring columns of a matrix, in a few groups of lanes. The more there are, the longer are
/// the runs of memory that a row reads.
template <class T>
struct Columns {
  /// How many groups are worth taking at once, from a matrix of so many bytes.
  static int64_t groups_for(int64_t height, int64_t bytes) {
    const int64_t most = bytes <= (256 << 10) ? 1 : 2;
    return std::clamp<int64_t>((512 << 10) / (height * sizeof(Number<T>)), 1, most);
  }

  /// Calls `visit` with each row's offset for each group, the group's lanes, its first number in
  /// `x`, and the row. The hardware cannot prefetch across rows that lie pages apart.
  template <class Element>
  HWY_INLINE void each(const Element* matrix, const auto& visit) const {
    constexpr int64_t kRowsAhead = 24;
    for (int64_t row = 0; row < height; ++row) {
      Number<T>* group = x;
      for (int64_t column = 0; column < count; column += kLanes<T>, group += pitch()) {
        const int64_t offset = row * stride + column;
        __builtin_prefetch(matrix + offset + kRowsAhead * stride + kLanes<T> / 2 - 1, 0, 2);
        __builtin_prefetch(matrix + offset + kRowsAhead * stride + kLanes<T> - 1, 0, 2);
        visit(offset, std::min(kLanes<T>, count - column), group, row);
      }
    }
  }
  int64_t pitch() const { return height + 1; }

  Number<T>* x;
  int64_t height;
  int64_t stride;
  int64_t count;
};

}  // namespace
}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
