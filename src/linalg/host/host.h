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
  /// The row stride, in elements.
  int64_t pitch = 0;

  T& operator()(int64_t row, int64_t column) const { return data[row * pitch + column]; }
};

/// The matrices of a generalised Schur decomposition. `a` becomes Qᴴ a Z, in Schur form, and `b`
/// becomes the triangular Qᴴ b Z. Without `b`, Z is Q. The transposes of Q and Z are optional, and
/// start as identities.
template <class T>
struct Pencil {
  Matrix<T> a;
  Matrix<T> b{};
  Matrix<T> q_transposed{};
  Matrix<T> z_transposed{};
};

/// The QR iteration, or QZ if there is a `b`, which must start triangular. The elements must be
/// scaled to about 1 or less. Returns false if it does not converge.
bool reduce_to_schur_form(const Pencil<double>& pencil);
bool reduce_to_schur_form(const Pencil<Complex>& pencil);

/// Makes each 2 by 2 block of a real Schur form triangular.
void split_blocks(const Matrix<Complex>& form, const Matrix<Complex>& z_transposed);

/// Scales by powers of two, `a` to D⁻¹ a D, so that each row is about as large as its column.
void balance(const Matrix<double>& a, double* scales);
void balance(const Matrix<Complex>& a, double* scales);

// These take an upper triangular `t`, and fill a matrix of zeros.

/// One block of the back substitution for the eigenvectors, which are the rows of `vectors`. It
/// finds their elements from `first` to `end`, which must start as the products of those rows of
/// `t` with the elements after `end`.
void eigenvectors(const Matrix<Complex>& t, const Matrix<Complex>& vectors, int64_t first,
                  int64_t end);
/// The principal square root. Returns false if there is none.
bool square_root(const Matrix<Complex>& t, const Matrix<Complex>& root);
/// The matrix sign function. The caller sets the diagonal of `s`, to values of 1 and -1.
void sign(const Matrix<Complex>& t, const Matrix<Complex>& s);
/// Parlett's recurrence, which fills `f` from its diagonal. Returns false if it would have to
/// divide a term above `noise` by a difference of eigenvalues below `closest`.
bool function_of(const Matrix<Complex>& t, const Matrix<Complex>& f, double noise, double closest);

}  // namespace numweft::linalg::host
