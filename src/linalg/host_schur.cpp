// The QR and QZ iterations as one algorithm. Every step rotates two neighbouring rows, and then two
// columns: the same ones for a single matrix, and those that keep `b` triangular for a pencil.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/host_complex.h"
#include "core/interrupts.h"
#include "linalg/host_rotations.h"

namespace numweft::linalg::host {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr double kTiny = std::numeric_limits<double>::min() / kEpsilon;

template <class T>
struct Block {
  T a;
  T b;
  T c;
  T d;

  T discriminant() const { return (a - d) * (a - d) / 4.0 + b * c; }
  /// The eigenvalue that is nearer to `d`.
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
    const int64_t n = a_.side();
    for (int64_t column = 0; column + 2 < n; ++column) {
      allow_interruption();
      for (int64_t row = n - 1; row > column + 1; --row) clear(row, column, n);
    }
    int sweeps = 0;
    for (int64_t high = n - 1; high > 0;) {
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
    for (RotatedMatrix<T>* const each : {&a_, &b_, &q_, &z_}) each->settle();
    return true;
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

  /// Clears an element of `m` with the one to its right.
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

  /// Clears an element of `a` with the one above it.
  void clear(int64_t row, int64_t column, int64_t last_row) {
    if (a_(row, column) == T()) return;
    rotate(Rotation<T>::clearing(a_(row - 1, column), a_(row, column)), row - 1, column, last_row);
    a_(row, column) = 0;
  }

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

  /// Of a b⁻¹, for the two rows and columns from k.
  Block<T> block_at(int64_t k) const {
    const Block<T> m{a_(k, k), a_(k, k + 1), a_(k + 1, k), a_(k + 1, k + 1)};
    if (!is_pencil()) return m;
    const T a = m.a / b_(k, k);
    const T c = m.c / b_(k, k);
    return {a, (m.b - a * b_(k, k + 1)) / b_(k + 1, k + 1), c,
            (m.d - c * b_(k, k + 1)) / b_(k + 1, k + 1)};
  }

  /// Whether it is a complex pair of a real matrix. Its two diagonal elements are made equal.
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

  /// The first column of the matrix less its shift, or of the product for a complex pair of shifts.
  std::array<T, 3> first_column(int64_t low, int64_t high, int sweeps) const {
    const double unit = block_at(low).size() + block_at(high - 1).size();
    const Block<T> top = block_at(low).over(unit);
    Block<T> end = block_at(high - 1).over(unit);
    // Some matrices, such as a cyclic shift, are left as they are by the usual shifts.
    if (sweeps % 10 == 0) {
      const double kick = std::abs(end.c) * (1 + sweeps / 70.0);
      end = {end.d + kick, -kick / 2, kick, end.d + kick};
    }
    if (!kIsReal || std::real(end.discriminant()) >= 0) return {top.a - end.shift(), top.c, 0};
    if (low + 1 == high) return {top.a - end.d, top.c, 0};
    const T next = a_(low + 2, low + 1) / (is_pencil() ? b_(low + 1, low + 1) : T(1)) / unit;
    return {((top.a - end.a) * (top.a - end.d) - end.b * end.c) + top.b * top.c,
            top.c * ((top.a - end.a) + (top.d - end.d)), top.c * next};
  }

  void sweep(int64_t low, int64_t high, int sweeps) {
    auto [x, y, z] = first_column(low, high, sweeps);
    if (z != T()) {
      const auto rotation = Rotation<T>::clearing(y, z);
      rotation.apply(y, z);
      rotate(rotation, low + 1, low, std::min(low + 3, high));
    }
    rotate(Rotation<T>::clearing(x, y), low, low, std::min(low + 3, high));
    for (int64_t k = low; k + 2 <= high; ++k) {
      if (k + 3 <= high) clear(k + 3, k, std::min(k + 4, high));
      clear(k + 2, k, std::min(k + 4, high));
    }
  }

  RotatedMatrix<T> a_;
  RotatedMatrix<T> b_;
  RotatedMatrix<T> q_;
  RotatedMatrix<T> z_;
};

template <class T>
void balance_any(const Matrix<T>& a, double* scales) {
  constexpr int kMostRounds = 50;
  constexpr double kLargestScale = 0x1p300;
  std::fill_n(scales, a.side, 1.0);
  bool has_changed = true;
  for (int round = 0; has_changed && round < kMostRounds; ++round) {
    has_changed = false;
    for (int64_t i = 0; i < a.side; ++i) {
      // With the diagonal counted, a matrix that is nearly triangular keeps its eigenvectors'
      // digits.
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
