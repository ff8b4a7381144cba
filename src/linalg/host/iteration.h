#pragma once

// The QR and QZ iterations as one algorithm. Every step rotates two neighbouring rows, and then two
// columns: the same ones for a single matrix, and those that keep `b` triangular for a pencil.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/host_complex.h"
#include "base/interrupts.h"
#include "linalg/host/rotations.h"

namespace numweft::linalg::host {

inline constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
inline constexpr double kTiny = std::numeric_limits<double>::min() / kEpsilon;

template <class T>
struct Block {
  T a;
  T b;
  T c;
  T d;

  T discriminant() const { return (a - d) * (a - d) / 4.0 + b * c; }
  /// Wilkinson's shift: the eigenvalue that is nearer to `d`.
  T shift() const {
    const T half = (a - d) / 2.0;
    const T root = std::sqrt(discriminant());
    const T larger = std::abs(half + root) > std::abs(half - root) ? half + root : half - root;
    return larger == T() ? d : d - b * c / larger;
  }
  double size() const { return std::abs(a) + std::abs(b) + std::abs(c) + std::abs(d); }
  Block over(double unit) const { return {a / unit, b / unit, c / unit, d / unit}; }
};

template <class T>
class Iteration {
 public:
  explicit Iteration(const Pencil<T>& pencil)
      : a_(pencil.a),
        b_(pencil.b),
        q_(RotatedMatrix<T>::transpose_of(pencil.q_transposed)),
        z_(RotatedMatrix<T>::transpose_of(pencil.z_transposed)) {}

  bool run() {
    constexpr int kMostSweeps = 300;
    make_hessenberg();
    int sweeps = 0;
    for (int64_t high = a_.side() - 1; high > 0;) {
      const int64_t low = start_of_block(high);
      if (low < high && deflate_infinite(low, high)) continue;
      if (low == high || (low + 1 == high && is_final_pair(low))) {
        high = low - 1;
        sweeps = 0;
      } else {
        if (++sweeps > kMostSweeps) return false;
        allow_interruption();
        sweep(low, high, sweeps);
      }
    }
    settle();
    return true;
  }

  // The methods from here on are steps of `run`. They are public for the multishift iteration,
  // which chases several bulges at once.

  void make_hessenberg() {
    const int64_t n = a_.side();
    for (int64_t column = 0; column + 2 < n; ++column) {
      allow_interruption();
      for (int64_t row = n - 1; row > column + 1; --row) clear(row, column, n);
    }
  }

  /// The first row of the unreduced block that ends at row `high`. The negligible subdiagonal
  /// element in that row is set to zero.
  int64_t start_of_block(int64_t high) {
    for (int64_t k = high; k > 0; --k) {
      double nearby = std::abs(a_(k - 1, k - 1)) + std::abs(a_(k, k));
      if (nearby == 0)
        nearby = (k > 1 ? std::abs(a_(k - 1, k - 2)) : 0) + (k < high ? std::abs(a_(k + 1, k)) : 0);
      if (std::abs(a_(k, k - 1)) > kEpsilon * nearby + kTiny) continue;
      a_(k, k - 1) = 0;
      return k;
    }
    return 0;
  }

  /// Makes a bulge in column `low`, for the two shifts that are the eigenvalues of `shifts`.
  void introduce(const Block<T>& shifts, int64_t low, int64_t high) {
    const double unit = block_at(low).size() + shifts.size() + kTiny;
    make_bulge(doubly_shifted(shifts.over(unit), low, unit), low, high);
  }

  /// Moves a bulge from column k to the next. It touches nothing below row k + 4.
  void advance(int64_t k, int64_t high) {
    if (k + 3 <= high) clear(k + 3, k, std::min(k + 4, high));
    clear(k + 2, k, std::min(k + 4, high));
  }

  /// Applies all deferred rotations to the matrices.
  void settle() {
    for (RotatedMatrix<T>* const each : {&a_, &b_, &q_, &z_}) each->settle();
  }

 private:
  static constexpr bool kIsReal = std::is_same_v<T, double>;

  bool is_pencil() const { return b_.side() > 0; }

  void rotate_rows(const Rotation<T>& rotation, int64_t k, int64_t first_column) {
    a_.rotate_rows(rotation, k, first_column);
    b_.rotate_rows(rotation, k, k);
    q_.rotate_columns(rotation.conjugated(), k);
  }

  void rotate_columns(const Rotation<T>& rotation, int64_t k, int64_t last_row) {
    a_.rotate_columns(rotation, k, last_row);
    b_.rotate_columns(rotation, k, k + 1);
    z_.rotate_columns(rotation, k);
  }

  /// Zeroes an element of `m` by rotating its column with the next one.
  void clear_from_right(const RotatedMatrix<T>& m, int64_t row, int64_t column, int64_t last_row) {
    const auto rotation = Rotation<T>::clearing(m(row, column + 1), m(row, column));
    rotate_columns({rotation.cosine, -conjugate(rotation.sine)}, column, last_row);
    m(row, column) = 0;
  }

  void rotate(const Rotation<T>& rotation, int64_t k, int64_t first_column, int64_t last_row) {
    rotate_rows(rotation, k, first_column);
    is_pencil() ? clear_from_right(b_, k + 1, k, last_row)
                : rotate_columns(rotation.conjugated(), k, last_row);
  }

  /// Zeroes an element of `a` by rotating its row with the one above.
  void clear(int64_t row, int64_t column, int64_t last_row) {
    if (a_(row, column) == T()) return;
    rotate(Rotation<T>::clearing(a_(row - 1, column), a_(row, column)), row - 1, column, last_row);
    a_(row, column) = 0;
  }

  /// A zero on the diagonal of `b` is an infinite eigenvalue. It is chased to the bottom.
  bool deflate_infinite(int64_t low, int64_t high) {
    if (!is_pencil()) return false;
    int64_t k = high;
    while (k >= low && std::abs(b_(k, k)) > kEpsilon) --k;
    if (k < low) return false;
    for (b_(k, k) = 0; k < high; ++k) {
      rotate_rows(Rotation<T>::clearing(b_(k, k + 1), b_(k + 1, k + 1)), k, std::max(low, k - 1));
      b_(k + 1, k + 1) = 0;
      if (k > low) clear_from_right(a_, k + 1, k - 1, k + 1);
    }
    clear_from_right(a_, high, high - 1, high);
    return true;
  }

  /// The 2 by 2 block of a b⁻¹ that starts at row and column k.
  Block<T> block_at(int64_t k) const {
    const Block<T> m{a_(k, k), a_(k, k + 1), a_(k + 1, k), a_(k + 1, k + 1)};
    if (!is_pencil()) return m;
    const T a = m.a / b_(k, k);
    const T c = m.c / b_(k, k);
    return {a, (m.b - a * b_(k, k + 1)) / b_(k + 1, k + 1), c,
            (m.d - c * b_(k, k + 1)) / b_(k + 1, k + 1)};
  }

  /// Whether the block at k holds a complex conjugate pair of a real matrix, and so is converged.
  /// Unless this is a pencil, such a block is standardised to have equal diagonal elements.
  bool is_final_pair(int64_t k) {
    if constexpr (kIsReal) {
      const auto is_complex = [&] {
        return block_at(k).over(block_at(k).size()).discriminant() < 0;
      };
      if (!is_complex() || is_pencil()) return is_complex();
      const Block<T> m = block_at(k);
      const double angle = m.a == m.d ? 0 : std::atan((m.d - m.a) / (m.b + m.c)) / 2;
      rotate({std::cos(angle), std::sin(angle)}, k, k, k + 1);
      a_(k, k) = a_(k + 1, k + 1) = (m.a + m.d) / 2;
      return is_complex();
    }
    return false;
  }

  /// The first column of H - sI for a single shift, or of (H - sI)(H - conj(s)I) for a Francis
  /// double shift.
  std::array<T, 3> first_column(int64_t low, int64_t high, int sweeps) const {
    const double unit = block_at(low).size() + block_at(high - 1).size();
    const Block<T> top = block_at(low).over(unit);
    Block<T> end = block_at(high - 1).over(unit);
    // Every tenth sweep takes an exceptional shift, since the usual shifts make no progress on some
    // matrices, such as a cyclic permutation.
    if (sweeps % 10 == 0) {
      const double kick = std::abs(end.c) * (1 + sweeps / 70.0);
      end = {end.d + kick, -kick / 2, kick, end.d + kick};
    }
    if (!kIsReal || std::real(end.discriminant()) >= 0) return {top.a - end.shift(), top.c, 0};
    if (low + 1 == high) return {top.a - end.d, top.c, 0};
    return doubly_shifted(end, low, unit);
  }

  std::array<T, 3> doubly_shifted(const Block<T>& end, int64_t low, double unit) const {
    const Block<T> top = block_at(low).over(unit);
    const T next = a_(low + 2, low + 1) / (is_pencil() ? b_(low + 1, low + 1) : T(1)) / unit;
    return {((top.a - end.a) * (top.a - end.d) - end.b * end.c) + top.b * top.c,
            top.c * ((top.a - end.a) + (top.d - end.d)), top.c * next};
  }

  void make_bulge(const std::array<T, 3>& column, int64_t low, int64_t high) {
    auto [x, y, z] = column;
    if (z != T()) {
      const auto rotation = Rotation<T>::clearing(y, z);
      rotation.apply(y, z);
      rotate(rotation, low + 1, low, std::min(low + 3, high));
    }
    rotate(Rotation<T>::clearing(x, y), low, low, std::min(low + 3, high));
  }

  void sweep(int64_t low, int64_t high, int sweeps) {
    make_bulge(first_column(low, high, sweeps), low, high);
    for (int64_t k = low; k + 2 <= high; ++k) advance(k, high);
  }

  RotatedMatrix<T> a_;
  RotatedMatrix<T> b_;
  RotatedMatrix<T> q_;
  RotatedMatrix<T> z_;
};

}  // namespace numweft::linalg::host
