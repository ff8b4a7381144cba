#pragma once

// What is computed on the host, one matrix at a time, in double precision.

#include <cmath>
#include <complex>
#include <cstdint>

#include "base/givens.h"

namespace numweft::linalg::host {

using Complex = std::complex<double>;

/// A view of a square matrix.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t side = 0;
  /// From one row to the next.
  int64_t pitch = 0;

  T& operator()(int64_t row, int64_t column) const { return data[row * pitch + column]; }
};

/// Becomes Qᴴ a Z and Qᴴ b Z, of which the first is a Schur form and the second triangular. Without
/// `b`, Z is Q. The transposes of Q and Z, if they are wanted, start as identities.
template <class T>
struct Pencil {
  Matrix<T> a;
  Matrix<T> b{};
  Matrix<T> q_transposed{};
  Matrix<T> z_transposed{};
};

/// `b` starts triangular, and the elements are about 1 or less. False if it did not converge.
bool reduce_to_schur_form(const Pencil<double>& pencil);
bool reduce_to_schur_form(const Pencil<Complex>& pencil);

/// Makes each 2 by 2 block of a real Schur form triangular.
void split_blocks(const Matrix<Complex>& form, const Matrix<Complex>& z_transposed);

/// Scales by powers of two, `a` to D⁻¹ a D, so that each row is about as large as its column.
void balance(const Matrix<double>& a, double* scales);
void balance(const Matrix<Complex>& a, double* scales);

// These take an upper triangular `t`, and fill a matrix of zeros.

/// Each row is to get an eigenvector. This finds their elements from `first` to `end`, which start
/// as the products of those rows of `t` with the later elements.
void eigenvectors(const Matrix<Complex>& t, const Matrix<Complex>& vectors, int64_t first,
                  int64_t end);
/// False if there is no root.
bool square_root(const Matrix<Complex>& t, const Matrix<Complex>& root);
/// The diagonal of `s` is already there, and holds 1 and -1.
void sign(const Matrix<Complex>& t, const Matrix<Complex>& s);
/// Parlett's recurrence, from the diagonal of `f`. False if it divides a term that is above `noise`
/// by a difference of eigenvalues that is below `closest`.
bool function_of(const Matrix<Complex>& t, const Matrix<Complex>& f, double noise, double closest);

}  // namespace numweft::linalg::host
