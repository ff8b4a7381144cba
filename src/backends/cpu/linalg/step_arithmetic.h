#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "base/host_complex.h"

namespace numweft::cpu {

/// The arithmetic that the panel steps ask of a machine, on the host's numbers.
template <class T>
struct StepArithmetic {
  using Real = decltype(std::real(T()));
  static constexpr bool kIsComplex = !std::is_same_v<T, Real>;

  static int64_t least(int64_t a, int64_t b) { return std::min(a, b); }
  static auto choose(bool condition, auto a, auto b) { return condition ? a : b; }
  static T number(int value) { return static_cast<Real>(value); }
  static T widen(Real x) { return x; }
  static Real real(T x) { return std::real(x); }
  static Real imag(T x) { return std::imag(x); }
  static Real abs(auto x) { return std::abs(x); }
  static Real sqrt(Real x) { return std::sqrt(x); }
  static Real hypot(Real x, Real y) { return std::hypot(x, y); }
  static T over(T x, Real divisor) { return x / divisor; }
  static Real size(T x) {
    return kIsComplex ? std::abs(real(x)) / 2 + std::abs(imag(x)) / 2 : std::abs(real(x));
  }
  static Real square(T x) { return real(times(conjugate(x), x)); }
  static T conj(T x) { return conjugate(x); }
  static T times(T a, T b) { return numweft::times(a, b); }
  static Real nan() { return std::numeric_limits<Real>::quiet_NaN(); }
  static Real epsilon() { return std::numeric_limits<Real>::epsilon(); }
  static Real tiny() { return std::numeric_limits<Real>::min() / epsilon(); }
};

}  // namespace numweft::cpu
