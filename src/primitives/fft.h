#pragma once

// The FFT primitive, and the arithmetic of Stockham's passes, for any type that has + - and *.

#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <optional>

#include "primitives/access.h"

namespace numweft {

/// The supported radices, in the order in which their passes run.
inline constexpr std::array kFftRadices{4, 2, 3, 5, 7};

enum class FftKind : uint8_t { kComplex, kFromReal, kToReal };

/// exp(-2 pi i k / n), exact on the axes.
inline std::complex<double> root_of_unity(int64_t k, int64_t n) {
  const int64_t quarters = (4 * k + n / 2) / n;
  std::complex<double> root =
      std::polar(1.0, std::numbers::pi / 2 * static_cast<double>(quarters * n - 4 * k) /
                          static_cast<double>(n));
  for (int64_t i = 0; i < quarters % 4; ++i) root = {root.imag(), -root.real()};
  return root;
}

/// The layout of the table of twiddle factors exp(-2 pi i k / n), for k below n. For a short
/// transform the table lists them all. For a long one it has two levels, to stay small: the first
/// few roots, each minus 1 (the fine roots), and then every `step()`th root.
struct TwiddleTable {
  static constexpr int64_t kLongestListed = 2048;
  /// The number of fine roots beyond one step, so that a vector load can start at any fine root.
  static constexpr int64_t kSpare = 16;

  TwiddleTable(FftKind kind, int64_t length)
      : n(kind == FftKind::kComplex ? length : 2 * length),
        step_bits(length <= kLongestListed
                      ? 0
                      : static_cast<int>(std::bit_width(static_cast<uint64_t>(n))) / 2),
        fine_count(step_bits == 0 ? 0 : step() + kSpare) {}

  int64_t step() const { return int64_t{1} << step_bits; }
  int64_t size() const { return fine_count + ceil_div(n, step()); }

  /// The transform's length, which for a real transform counts real numbers.
  int64_t n;
  int step_bits;
  int64_t fine_count;
};

/// Transforms each line of a contiguous array into one of another. A real line is taken as half
/// as many complex numbers, and its spectrum has one more than those.
struct FftTask {
  FftKind kind;
  /// kFromReal is always forward, and kToReal always inverse.
  bool is_inverse;
  /// The length of the complex transform. It is a product of the radices, and of primes up to
  /// `kLargestPrime`. For each length with such a prime, a GPU compiles a kernel.
  int64_t length;
  int64_t lines;
  double scale;
  Tensor input;
  /// The twiddle factors, laid out as `TwiddleTable` describes.
  Tensor roots;
  Tensor output;
  /// How far apart the elements of an input line are. If that is more than 1, the input is dense as
  /// [lines / stride, length, stride]. The lines are then complex. Unless the device queues its
  /// work, they have at most `kLongestInLanes` elements, and a stride of `kMostLanes` or more.
  int64_t stride = 1;

  // The rest is only for a kComplex task of adjacent numbers.
  // There the input may also be real, and the output's lines may be cut short.

  /// Vectors that multiply each line of the input, and of the output. With the first, the input's
  /// lines may be shorter than `length`, and are padded with zeros.
  std::optional<Tensor> input_factors{};
  std::optional<Tensor> output_factors{};
  /// Makes the task a circular convolution: a forward transform, a product with this vector, and an
  /// inverse transform.
  std::optional<Tensor> filter{};

  static constexpr int kLargestPrime = 127;
  static constexpr int64_t kLongestInLanes = 8192;
  static constexpr int64_t kMostLanes = 16;
};

/// Factors a length into a count of passes for each radix. `rest` is the factor that is left over.
struct FftPasses {
  std::array<int, kFftRadices.size()> counts{};
  int64_t rest;

  explicit FftPasses(int64_t length) : rest(length) {
    for (size_t i = 0; i < counts.size(); ++i) {
      for (; rest % kFftRadices[i] == 0; rest /= kFftRadices[i]) ++counts[i];
    }
  }
};

namespace stockham {

// These functions are always inlined, so that they are compiled for the instruction set of the loop
// that calls them.
#define NUMWEFT_INLINE [[gnu::always_inline]] inline

template <class V>
struct Complex {
  V re;
  V im;
};

template <class V>
NUMWEFT_INLINE Complex<V> operator+(const Complex<V>& a, const Complex<V>& b) {
  return {a.re + b.re, a.im + b.im};
}
template <class V>
NUMWEFT_INLINE Complex<V> operator-(const Complex<V>& a, const Complex<V>& b) {
  return {a.re - b.re, a.im - b.im};
}
template <class V, class W>
NUMWEFT_INLINE Complex<V> operator*(const Complex<V>& a, const Complex<W>& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class V, class W>
NUMWEFT_INLINE Complex<V> scaled(const Complex<V>& a, const W& factor) {
  return {a.re * factor, a.im * factor};
}
/// Multiplies `a` by -i.
template <class V>
NUMWEFT_INLINE Complex<V> turned(const Complex<V>& a) {
  return {a.im, -a.re};
}

/// The forward transform of `kRadix` numbers, in place. Constants are of type `Real`.
template <class Real, class V, size_t kRadix>
NUMWEFT_INLINE void butterfly(std::array<Complex<V>, kRadix>& a) {
  if constexpr (kRadix == 2) {
    a = {a[0] + a[1], a[0] - a[1]};
  } else if constexpr (kRadix == 4) {
    const Complex<V> even = a[0] + a[2];
    const Complex<V> odd = a[1] + a[3];
    const Complex<V> across = a[0] - a[2];
    const Complex<V> around = turned(a[1] - a[3]);
    a = {even + odd, across + around, even - odd, across - around};
  } else {
    const std::array given = a;
#pragma GCC unroll 4
    for (size_t k = 1; k <= kRadix / 2; ++k) {
      a[0] = a[0] + (given[k] + given[kRadix - k]);
      Complex<V> cosines = given[0];
      Complex<V> sines{};
#pragma GCC unroll 4
      for (size_t j = 1; j <= kRadix / 2; ++j) {
        const double angle = 2 * std::numbers::pi * static_cast<double>(j * k % kRadix) / kRadix;
        cosines =
            cosines + scaled(given[j] + given[kRadix - j], static_cast<Real>(std::cos(angle)));
        const Complex<V> term =
            scaled(given[j] - given[kRadix - j], static_cast<Real>(std::sin(angle)));
        sines = j == 1 ? term : sines + term;
      }
      a[k] = cosines + turned(sines);
      a[kRadix - k] = cosines - turned(sines);
    }
  }
}

/// The post-processing step of a real FFT that was computed as a complex FFT of half the length. It
/// returns twice element k of the real line's spectrum, from elements k (`own`) and length - k
/// (`mirror`) of the complex spectrum, and root k. Given minus the root's conjugate, it is the
/// pre-processing step of the inverse.
template <class V, class W>
NUMWEFT_INLINE Complex<V> untangled(const Complex<V>& own, const Complex<V>& mirror,
                                    const Complex<W>& root) {
  const Complex<V> other{mirror.re, -mirror.im};
  return (own + other) + turned((own - other) * root);
}

#undef NUMWEFT_INLINE

}  // namespace stockham
}  // namespace numweft
