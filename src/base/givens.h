#pragma once

// Givens rotations of numbers on the host, which the QR iterations are made of.

#include <cmath>
#include <complex>

#include "base/host_complex.h"

namespace numweft {

/// The length of (x, y). `std::hypot` takes many times as long, to guard against an overflow or an
/// underflow that seldom happens, so it is called only then.
inline double hypotenuse(double x, double y) {
  const double squares = x * x + y * y;
  return squares > 1e-290 && squares < 1e290 ? std::sqrt(squares) : std::hypot(x, y);
}

inline double magnitude(double x) { return std::abs(x); }
inline double magnitude(std::complex<double> z) { return hypotenuse(z.real(), z.imag()); }

/// `T` is double or a complex double.
template <class T>
struct Rotation {
  double cosine;
  T sine;

  /// The one that takes (x, y) to (r, 0), and whose cosine is not negative.
  static Rotation clearing(T x, T y) {
    if (y == T()) return {1, 0};
    if (x == T()) return {0, 1};
    const double size = magnitude(x);
    const double length = hypotenuse(size, magnitude(y));
    return {size / length, times(x / size, conjugate(y)) / length};
  }

  Rotation conjugated() const { return {cosine, conjugate(sine)}; }

  void apply(T& x, T& y) const {
    const T first = cosine * x + times(sine, y);
    y = cosine * y - times(conjugate(sine), x);
    x = first;
  }
};

using RealRotation = Rotation<double>;

/// Makes the rotation that takes (x, y) to (length, 0), and returns that length. Its cosine has
/// the sign of `x`.
inline double clear_to_length(double x, double y, RealRotation& rotation) {
  const double length = hypotenuse(x, y);
  rotation = length == 0 ? RealRotation{1, 0} : RealRotation{x / length, y / length};
  return length;
}

}  // namespace numweft
