// Schur forms of small matrices and of pencils, and the steps before and after.

#include <algorithm>
#include <cmath>

#include "linalg/host/iteration.h"

namespace numweft::linalg::host {
namespace {

template <class T>
void balance_any(const Matrix<T>& a, double* scales) {
  constexpr int kMostRounds = 50;
  constexpr double kLargestScale = 0x1p300;
  std::fill_n(scales, a.side, 1.0);
  bool has_changed = true;
  for (int round = 0; has_changed && round < kMostRounds; ++round) {
    has_changed = false;
    for (int64_t i = 0; i < a.side; ++i) {
      // The norms include the diagonal. Otherwise a nearly triangular matrix would be scaled so
      // hard that its eigenvectors lost digits.
      double row = 0;
      double column = 0;
      for (int64_t j = 0; j < a.side; ++j) {
        row += std::norm(a(i, j));
        column += std::norm(a(j, i));
      }
      if (row == 0 || column == 0) continue;
      const double factor = std::ldexp(1.0, (std::ilogb(row) - std::ilogb(column)) / 4);
      if (factor == 1 || std::max(scales[i] * factor, 1 / (scales[i] * factor)) > kLargestScale)
        continue;
      scales[i] *= factor;
      for (int64_t j = 0; j < a.side; ++j) {
        a(i, j) /= factor;
        a(j, i) *= factor;
      }
      has_changed = true;
    }
  }
}

}  // namespace

bool reduce_to_schur_form(const Pencil<double>& pencil) { return Iteration(pencil).run(); }
bool reduce_to_schur_form(const Pencil<Complex>& pencil) { return Iteration(pencil).run(); }

void balance(const Matrix<double>& a, double* scales) { balance_any(a, scales); }
void balance(const Matrix<Complex>& a, double* scales) { balance_any(a, scales); }

void split_blocks(const Matrix<Complex>& form, const Matrix<Complex>& z_transposed) {
  RotatedMatrix t(form);
  auto z = RotatedMatrix<Complex>::transpose_of(z_transposed);
  for (int64_t k = 0; k + 1 < t.side(); ++k) {
    if (t(k + 1, k) == 0.0) continue;
    const Block<Complex> given{t(k, k), t(k, k + 1), t(k + 1, k), t(k + 1, k + 1)};
    const Block<Complex> m = given.over(given.size());
    // The eigenvalue above the real axis comes first.
    Complex root = std::sqrt(m.discriminant()) * given.size();
    if (root.imag() < 0) root = -root;
    const Complex middle = (given.a + given.d) / 2.0;
    const auto rotation = Rotation<Complex>::clearing((given.a - given.d) / 2.0 + root, given.c);
    t.rotate_rows(rotation, k, k);
    t.rotate_columns(rotation.conjugated(), k, k + 1);
    z.rotate_columns(rotation.conjugated(), k);
    t(k, k) = middle + root;
    t(k + 1, k + 1) = middle - root;
    t(k + 1, k) = 0;
  }
  t.settle();
  z.settle();
}

}  // namespace numweft::linalg::host
