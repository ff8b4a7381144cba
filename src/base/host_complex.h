#pragma once

// Arithmetic for host code that takes real and complex numbers alike.

#include <complex>

namespace numweft {

template <class T>
T conjugate(T x) {
  return x;
}
template <class T>
std::complex<T> conjugate(std::complex<T> z) {
  return std::conj(z);
}

template <class T>
T times(T a, T b) {
  return a * b;
}
/// The textbook complex product. That of std::complex is slower, because it calls a library
/// function to recover infinities from NaN results.
template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

}  // namespace numweft
