// The small-bulge multishift QR iteration with aggressive early deflation, after Braman, Byers and
// Mathias, for large matrices. Rotations are accumulated within a small window on the diagonal, and
// applied to the rest of the matrix as one matrix product. The deflation window at the bottom finds
// converged eigenvalues, and supplies the shifts for a chain of bulges.

#include <vector>

#include "linalg/host/iteration.h"
#include "linalg/schur.h"

namespace numweft::linalg {
namespace {

/// The columns from one bulge of a chain to the next.
constexpr int64_t kSpacing = 3;
/// The window of a longer chain would not fit in the L1 cache.
constexpr int64_t kMostBulges = 16;

template <class T>
class Multishift {
 public:
  Multishift(const Tensor& a, std::optional<Tensor> z_transposed)
      : a_(a), z_transposed_(std::move(z_transposed)), elements_(matrix_at<T>(a, 0)) {}

  bool run() {
    // After this many sweeps without deflation, the whole block goes to the plain iteration, which
    // has exceptional shifts.
    constexpr int kMostIdleSweeps = 8;
    host::Iteration<T> whole({elements_});
    int idle_sweeps = 0;
    for (end_ = elements_.side; end_ > 1;) {
      allow_interruption();
      low_ = whole.start_of_block(end_ - 1);
      const int64_t side = end_ - low_;
      if (side == 1) {
        --end_;
        continue;
      }
      const int64_t window = side <= kSmallSchurSide || idle_sweeps == kMostIdleSweeps
                                 ? side
                                 : std::clamp<int64_t>(side / 10, 16, kSmallSchurSide);
      const std::optional<int64_t> found = deflate(window);
      if (!found) return false;
      end_ -= *found;
      idle_sweeps = *found == 0 ? idle_sweeps + 1 : 0;
      // The sweep is skipped if much of the window has deflated, since more is likely to without
      // it.
      if (*found * 6 < window) sweep();
    }
    return true;
  }

 private:
  using Block = host::Block<T>;

  static host::Matrix<T> part_of(const host::Matrix<T>& m, int64_t first, int64_t end) {
    return {&m(first, first), end - first, m.pitch};
  }

  Tensor new_rotation(int64_t side) const { return row_major(identity(a_, side)); }

  /// Once the window that starts at `top` has become Uᴴ a U, this applies U to the rest of the
  /// window's rows and columns, and to Z.
  void spread(int64_t top, const Tensor& u_transposed) const {
    const int64_t bottom = top + rows_of(u_transposed);
    const auto replace = [](const Tensor& part, const Tensor& left, const Tensor& right) {
      if (part.size() > 0) copyto(part, matmul(left, right));
    };
    const Tensor right = columns(rows(a_, top, bottom), bottom, z_transposed_ ? kEnd : end_);
    replace(right, conjugated(u_transposed), right);
    const Tensor above = columns(rows(a_, z_transposed_ ? 0 : low_, top), top, bottom);
    replace(above, above, u_transposed.mT());
    if (!z_transposed_) return;
    const Tensor of_z = rows(*z_transposed_, top, bottom);
    replace(of_z, u_transposed, of_z);
  }

  /// Aggressive early deflation. Taking the last `side` rows to Schur form spreads the subdiagonal
  /// element beside them into a column, the spike. The eigenvalues beside its negligible trailing
  /// elements have converged. Returns their number, or nothing if the iteration fails.
  std::optional<int64_t> deflate(int64_t side) {
    const int64_t top = end_ - side;
    const Tensor window = columns(rows(a_, top, end_), top, end_);
    // A first row and column make room for the spike.
    const Tensor work = zeros({1, side + 1, side + 1}, same_kind(a_));
    const Tensor rotation = new_rotation(side + 1);
    copyto(columns(rows(work, 1), 1), window);
    const host::Matrix<T> t = matrix_at<T>(work, 0);
    const host::Matrix<T> u = matrix_at<T>(rotation, 0);
    if (!host::reduce_to_schur_form(
            {.a = part_of(t, 1, side + 1), .z_transposed = part_of(u, 1, side + 1)}))
      return std::nullopt;

    const T beside = top > low_ ? elements_(top, top - 1) : T();
    for (int64_t i = 1; i <= side; ++i) t(i, 0) = beside * conjugate(u(i, 1));
    int64_t last = side;
    while (last > 0 && is_deflatable(t, last)) {
      for (const int64_t first = block_start(t, last); last >= first; --last) t(last, 0) = 0;
    }
    collect_shifts(t, last);
    if (last == side) return 0;

    host::Iteration<T> restoring({.a = t, .z_transposed = u});
    restoring.make_hessenberg();
    restoring.settle();
    copyto(window, columns(rows(work, 1), 1));
    if (top > low_) elements_(top, top - 1) = t(1, 0);
    spread(top, columns(rows(rotation, 1), 1));
    return side - last;
  }

  static int64_t block_start(const host::Matrix<T>& t, int64_t last) {
    return last > 1 && t(last, last - 1) != T() ? last - 1 : last;
  }

  /// Whether the spike is negligible beside the eigenvalues of the block that ends at `last`.
  static bool is_deflatable(const host::Matrix<T>& t, int64_t last) {
    const int64_t first = block_start(t, last);
    double size = std::abs(t(last, last));
    if (first < last)
      size += std::sqrt(std::abs(t(first, last))) * std::sqrt(std::abs(t(last, first)));
    return std::max(std::abs(t(first, 0)), std::abs(t(last, 0))) <=
           host::kEpsilon * size + host::kTiny;
  }

  /// Collects the window's eigenvalues as pairs of shifts, from row `last` upwards.
  void collect_shifts(const host::Matrix<T>& t, int64_t last) {
    shifts_.clear();
    std::optional<T> single;
    for (; last > 0 && std::ssize(shifts_) < kMostBulges; last = block_start(t, last) - 1) {
      if (const int64_t first = block_start(t, last); first < last) {
        shifts_.push_back({t(first, first), t(first, last), t(last, first), t(last, last)});
      } else if (single) {
        shifts_.push_back({*std::exchange(single, std::nullopt), 0, 0, t(last, last)});
      } else {
        single = t(last, last);
      }
    }
  }

  /// Chases a chain of bulges down the active block, one window at a time. A bulge's column is
  /// below `low_` until it has been introduced.
  void sweep() {
    const int64_t tail = kSpacing * (std::ssize(shifts_) - 1);
    const int64_t stride = std::max<int64_t>(tail, 32);
    for (int64_t lead = low_ - 1; lead - tail < end_ - 2; lead += stride) {
      const int64_t top = std::max(lead - tail, low_);
      const int64_t bottom = std::min(lead + stride + kSpacing + 1, end_);
      const Tensor rotation = new_rotation(bottom - top);
      host::Iteration<T> window(
          {.a = part_of(elements_, top, bottom), .z_transposed = matrix_at<T>(rotation, 0)});
      const int64_t high = bottom - top - 1;
      int64_t from = lead;
      for (const Block& shifts : shifts_) {
        for (int64_t k = std::max(from, low_ - 1); k < std::min(from + stride, end_ - 2); ++k)
          k < low_ ? window.introduce(shifts, 0, high) : window.advance(k - top, high);
        from -= kSpacing;
      }
      window.settle();
      spread(top, rotation);
    }
  }

  Tensor a_;
  std::optional<Tensor> z_transposed_;
  host::Matrix<T> elements_;
  /// The active block has the rows from `low_` up to `end_`.
  int64_t low_ = 0;
  int64_t end_ = 0;
  std::vector<Block> shifts_;
};

}  // namespace

bool multishift_qr(const Tensor& a, const std::optional<Tensor>& z_transposed) {
  reduce_to_hessenberg(a, z_transposed ? std::optional(z_transposed->mT()) : std::nullopt);
  return is_complex(a.dtype()) ? Multishift<host::Complex>(a, z_transposed).run()
                               : Multishift<double>(a, z_transposed).run();
}

}  // namespace numweft::linalg
