// Recurrences over an upper triangular matrix.

#include <algorithm>
#include <limits>
#include <vector>

#include "base/host_complex.h"
#include "linalg/host/host.h"

namespace numweft::linalg::host {
namespace {

using Pair = std::pair<const Matrix<Complex>&, const Matrix<Complex>&>;

/// Fills `f` above its diagonal, from the last row up. `element` is given i, j, and for each pair
/// of matrices the sum of left(i, k) right(k, j) over the k between the two.
void fill_upwards(const Matrix<Complex>& f, std::initializer_list<Pair> pairs,
                  const auto& element) {
  std::vector<std::vector<Complex>> sums(pairs.size());
  for (int64_t i = f.side - 2; i >= 0; --i) {
    for (std::vector<Complex>& row : sums) row.assign(f.side, 0);
    for (int64_t k = i + 1; k < f.side; ++k) {
      f(i, k) = element(i, k, [&](int pair) { return sums[pair][k]; });
      auto row = sums.begin();
      for (const auto& [left, right] : pairs) {
        const Complex factor = left(i, k);
        for (int64_t j = k + 1; j < f.side; ++j) (*row)[j] += factor * right(k, j);
        ++row;
      }
    }
  }
}

/// What f(i, j) times t(j, j) - t(i, i) must be, for f to commute with t.
Complex commuting_term(const Matrix<Complex>& t, const Matrix<Complex>& f, int64_t i, int64_t j,
                       const auto& sum) {
  return t(i, j) * (f(j, j) - f(i, i)) + sum(0) - sum(1);
}

}  // namespace

void eigenvectors(const Matrix<Complex>& t, const Matrix<Complex>& vectors, int64_t first,
                  int64_t end) {
  constexpr double kLarge = 1e40;
  for (int64_t j = first; j < t.side; ++j) {
    // A smaller difference of eigenvalues is replaced with this, to avoid dividing by zero.
    const double least =
        std::max(magnitude(t(j, j)) * std::numeric_limits<double>::epsilon(), 1e-200);
    if (j < end) vectors(j, j) = 1;
    for (int64_t i = std::min(j, end) - 1; i >= first; --i) {
      Complex sum = vectors(j, i);
      for (int64_t k = std::min(j, end - 1); k > i; --k) sum += times(t(i, k), vectors(j, k));
      const Complex gap = t(j, j) - t(i, i);
      vectors(j, i) = sum / (magnitude(gap) < least ? least : gap);
      const double size = magnitude(vectors(j, i));
      for (int64_t k = first; size > kLarge && k <= j; ++k) vectors(j, k) /= size;
    }
  }
}

bool square_root(const Matrix<Complex>& t, const Matrix<Complex>& root) {
  // Adding zero turns an imaginary part of -0 into +0, which puts a negative eigenvalue above the
  // branch cut.
  for (int64_t i = 0; i < t.side; ++i) root(i, i) = std::sqrt(t(i, i) + Complex());
  bool exists = true;
  fill_upwards(root, {{root, root}}, [&](int64_t i, int64_t j, const auto& sum) {
    const Complex rest = t(i, j) - sum(0);
    const Complex divisor = root(i, i) + root(j, j);
    exists = exists && (divisor != 0.0 || rest == 0.0);
    return rest == 0.0 ? rest : rest / divisor;
  });
  return exists;
}

void sign(const Matrix<Complex>& t, const Matrix<Complex>& s) {
  // Eigenvalues of the same sign may be equal, so Parlett's recurrence cannot be used for them.
  // Their elements follow from s² = I instead.
  fill_upwards(s, {{t, s}, {s, t}, {s, s}}, [&](int64_t i, int64_t j, const auto& sum) {
    if (s(i, i) != s(j, j)) return commuting_term(t, s, i, j, sum) / (t(j, j) - t(i, i));
    return -sum(2) / (2.0 * s(i, i));
  });
}

bool function_of(const Matrix<Complex>& t, const Matrix<Complex>& f, double noise, double closest) {
  bool is_sound = true;
  fill_upwards(f, {{t, f}, {f, t}, {t, t}}, [&](int64_t i, int64_t j, const auto& sum) {
    const Complex gap = t(j, j) - t(i, i);
    if (std::abs(gap) > closest) return commuting_term(t, f, i, j, sum) / gap;
    is_sound = is_sound && !(std::abs(t(i, j)) + std::abs(sum(2)) > noise);
    return Complex();
  });
  return is_sound;
}

}  // namespace numweft::linalg::host
