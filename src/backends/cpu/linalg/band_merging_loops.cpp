// Cuppen's method for eigenvectors, and Gu and Eisenstat's for singular vectors, with deflation.
//
// A symmetric block is torn into two and a term of rank one. A bidiagonal block loses its middle
// row, which leaves the first half with one more column than rows, and so with a null vector. In
// the halves' vectors, either block is then a diagonal d with one extra vector z.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/linalg/band_merging.h"
#include "backends/cpu/linalg/secular.h"
#include "backends/cpu/runtime/thread_pool.h"

namespace numweft::cpu {
namespace {

/// Blocks up to this size take the QR iteration.
constexpr int64_t kLeaf = 20;

struct Range {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
  int64_t middle() const { return (first + end) / 2; }
};

/// The vectors of one side of a block. Each is a row, and is zero outside the block.
template <class Real>
struct Vectors {
  Real* operator[](int64_t row) const {
    return reinterpret_cast<Real*>(all.vectors.address()) + row * all.vectors.row_stride;
  }
  void rotate(int64_t i, int64_t j, RealRotation rotation) const {
    const auto c = static_cast<Real>(rotation.cosine);
    const auto s = static_cast<Real>(rotation.sine);
    Real* __restrict const x = (*this)[i];
    Real* __restrict const y = (*this)[j];
    for (int64_t k = span.first; k < span.end; ++k) {
      const Real old = x[k];
      x[k] = c * old + s * y[k];
      y[k] = c * y[k] - s * old;
    }
  }

  BandVectors all;
  Range span;
};

/// Elements that cannot matter become zero, which keeps slow subnormal numbers out of the products.
template <class Real>
Real flushed(Real x) {
  return std::abs(x) < std::numeric_limits<Real>::epsilon() / 4096 ? 0 : x;
}

/// A block, and where its results go.
template <class Real>
struct Block {
  static constexpr double kEpsilon = std::numeric_limits<Real>::epsilon();

  Block part(Range range) const {
    Block block = *this;
    block.rows = block.left.span = range;
    // A bidiagonal block has the column after it too, unless it is the last.
    block.right.span = {range.first, std::min(range.end + 1, std::ssize(band.diagonal))};
    return block;
  }
  Block first_half() const { return part({rows.first, rows.middle()}); }
  Block second_half() const { return part({rows.middle() + (is_symmetric ? 0 : 1), rows.end}); }
  bool has_extra_column() const { return !is_symmetric && right.span.end > rows.end; }

  bool iterate() const {
    const auto& [d, e] = band;
    const auto [first, end] = rows;
    Band own{{&d[first], &d[first] + rows.size()}, {&e[first], &e[first] + rows.size() - 1}};
    for (int64_t i = first; i < end; ++i) left[i][i] = 1;
    for (int64_t i = first; !is_symmetric && i < right.span.end; ++i) right[i][i] = 1;
    if (is_symmetric && first > 0) own.diagonal.front() -= std::abs(e[first - 1]);
    if (is_symmetric && end < std::ssize(d)) own.diagonal.back() -= std::abs(e[end - 1]);
    // Rotations chase the element of the extra column up and out of the block.
    double bulge = has_extra_column() ? e[end - 1] : 0;
    for (int64_t i = rows.size() - 1; i >= 0 && std::abs(bulge) > Band::kTiny; --i) {
      const double length = std::hypot(own.diagonal[i], bulge);
      const RealRotation rotation{own.diagonal[i] / length, bulge / length};
      own.diagonal[i] = length;
      right.rotate(first + i, end, rotation);
      if (i == 0) break;
      bulge = -rotation.sine * own.beside[i - 1];
      own.beside[i - 1] *= rotation.cosine;
    }
    const bool has_converged = diagonalize(own, is_symmetric, kEpsilon, [&](const Sweep& sweep) {
      const int64_t at = rows.first + sweep.first;
      for (int64_t i = 0; i < std::ssize(sweep.left); ++i) {
        left.rotate(at + i, at + i + 1, sweep.left[i]);
        if (!is_symmetric) right.rotate(at + i, at + i + 1, sweep.right[i]);
      }
    });
    for (int64_t i = first; i < end; ++i) {
      const double value = own.diagonal[i - first];
      band.diagonal[i] = is_symmetric ? value : std::abs(value);
      for (int64_t k = first; !is_symmetric && value < 0 && k < end; ++k) left[i][k] *= -1;
    }
    return has_converged;
  }

  Band& band;
  bool is_symmetric;
  Vectors<Real> left;
  Vectors<Real> right;
  Range rows{};
};

/// Makes a block's values and vectors from those of its halves.
template <class Real>
class Merge : Block<Real> {
 public:
  explicit Merge(const Block<Real>& block) : Block<Real>(block) {}

  void run() {
    find_poles();
    if (scale_ < Band::kTiny) return;
    deflate();
    if (poles_.empty()) return;
    solve();
    // Vectors that are zero in the same half come together, so the products can skip those zeros.
    std::ranges::stable_sort(poles_, {}, &Pole::support);
    make_weights();
    const auto moves = moves_of_deflated();
    combine(left, moves);
    if (!is_symmetric) combine(right, moves);
    std::vector<double>& values = this->band.diagonal;
    for (const auto& [from, to] : moves) values[to] = values[from];
    for (int64_t i = 0; i < count(); ++i) {
      const auto [origin, offset] = roots_[i];
      values[rows.first + i] =
          scale_ * (is_symmetric ? origin + offset : std::sqrt(origin * origin + offset));
    }
  }

 private:
  using Block<Real>::is_symmetric;
  using Block<Real>::kEpsilon;
  using Block<Real>::left;
  using Block<Real>::right;
  using Block<Real>::rows;

  enum class Support : uint8_t { kFirstHalf, kBoth, kSecondHalf };
  struct Pole {
    double d;
    double z;
    int64_t row;
    Support support;
  };

  int64_t count() const { return std::ssize(poles_); }

  /// A matrix of `count()` rows of that length. It lies in this block's rows of the working memory,
  /// which no other merge is using.
  Matrices room_in(const Matrices& memory, int64_t length) const {
    Matrices room = from_element(memory, {}, rows.first, 0);
    room.row_stride = length;
    return room;
  }
  static Real* row_of(const Matrices& x, int64_t row) {
    return reinterpret_cast<Real*>(x.address()) + row * x.row_stride;
  }

  /// Sorts the poles, and scales them so that the block's norm is near 1.
  void find_poles() {
    auto& [d, e] = this->band;
    const int64_t k = rows.middle();
    const double link = is_symmetric ? std::sqrt(std::abs(e[k - 1])) : 0;
    for (int64_t i = rows.first; i < rows.end; ++i) {
      const double z = !is_symmetric ? (i <= k ? d[k] * right[i][k] : e[k] * right[i][k + 1])
                       : i < k       ? link * left[i][k - 1]
                                     : std::copysign(link, e[k - 1]) * left[i][k];
      poles_.push_back({d[i], z, i, i < k ? Support::kFirstHalf : Support::kSecondHalf});
    }
    if (!is_symmetric) {
      Pole& own = poles_[k - rows.first];
      const double extra = this->has_extra_column() ? e[k] * right[rows.end][k + 1] : 0;
      const double length = std::abs(extra) > Band::kTiny ? std::hypot(own.z, extra) : own.z;
      if (std::abs(extra) > Band::kTiny)
        right.rotate(k, rows.end, {own.z / length, extra / length});
      own = {d[k] = 0, length, k, Support::kBoth};
      left[k][k] = 1;
      std::swap(own, poles_[0]);
    }
    std::ranges::sort(poles_.begin() + (is_symmetric ? 0 : 1), poles_.end(), {},
                      [](const Pole& pole) { return std::pair(pole.d, pole.row); });
    scale_ = 2 * link * link;
    for (const Pole& pole : poles_)
      scale_ = std::max({scale_, std::abs(pole.d), is_symmetric ? 0 : std::abs(pole.z)});
    if (scale_ < Band::kTiny) return;
    const double z_scale = is_symmetric ? std::sqrt(scale_) : scale_;
    for (Pole& pole : poles_) {
      pole.d /= scale_;
      pole.z /= z_scale;
    }
    z_norm_ = is_symmetric ? std::numbers::sqrt2 * link / z_scale : 1;
  }

  /// A pole whose z is negligible is a value already. Of two close poles, a rotation makes one so.
  void deflate() {
    std::vector<Pole> kept;
    for (Pole pole : poles_) {
      if (!is_symmetric && kept.empty()) {
        pole.z = std::copysign(std::max(std::abs(pole.z), kEpsilon / 4), pole.z);
      } else if (std::abs(pole.z) * z_norm_ <= kEpsilon) {
        continue;
      } else if (!is_symmetric && kept.size() == 1) {
        pole.d = std::max(pole.d, kEpsilon / 2);
      } else if (!kept.empty()) {
        const Pole last = kept.back();
        const double length = std::sqrt(pole.z * pole.z + last.z * last.z);
        const RealRotation rotation{pole.z / length, last.z / length};
        const auto [c, s] = rotation;
        const double gap = pole.d - last.d;
        if (gap * (is_symmetric ? std::abs(c * s) : 1) <= kEpsilon) {
          left.rotate(pole.row, last.row, rotation);
          if (!is_symmetric) right.rotate(pole.row, last.row, rotation);
          if (is_symmetric) this->band.diagonal[last.row] = scale_ * (last.d + s * s * gap);
          pole = {std::max(last.d, pole.d - (is_symmetric ? s * s * gap : 0)), length, pole.row,
                  pole.support == last.support ? pole.support : Support::kBoth};
          kept.pop_back();
        }
      }
      kept.push_back(pole);
    }
    poles_ = std::move(kept);
  }

  std::vector<double> each_pole(double Pole::* member) const {
    std::vector<double> numbers(count());
    std::ranges::transform(poles_, numbers.begin(), member);
    return numbers;
  }

  void each_root(int64_t divisions, FunctionRef<void(int64_t, int64_t)> work) const {
    parallel_ranges(count(), ceil_div(kGrainSize / 4, divisions * count()), work);
  }

  void solve() {
    const std::vector<double> d = each_pole(&Pole::d);
    std::vector<double> z = each_pole(&Pole::z);
    const Poles poles{d.data(), count(), !is_symmetric};
    const double epsilon = std::max(kEpsilon / 64, std::numeric_limits<double>::epsilon());
    roots_.resize(count());
    each_root(6, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) roots_[i] = kernels_.root(poles, z.data(), i, epsilon);
    });
    each_root(1, [&](int64_t begin, int64_t end) {
      kernels_.fit(poles, roots_.data(), begin, end, z.data());
    });
    for (int64_t j = 0; j < count(); ++j) poles_[j].z = z[j];
  }

  /// On each side, a row for each root, with the weight of each pole's vector.
  void make_weights() const {
    const std::vector<double> d = each_pole(&Pole::d);
    const std::vector<double> z = each_pole(&Pole::z);
    const int64_t n = count();
    const int64_t of_middle = std::ranges::find(poles_, rows.middle(), &Pole::row) - poles_.begin();
    each_root(2, [&](int64_t begin, int64_t end) {
      std::vector<double> x(n);
      const auto store = [&](Real* to, double squares) {
        const double factor = 1 / std::sqrt(squares);
        for (int64_t j = 0; j < n; ++j) to[j] = flushed(static_cast<Real>(x[j] * factor));
      };
      for (int64_t i = begin; i < end; ++i) {
        store(row_of(room_in(right.all.weights, n), i),
              kernels_.vector({d.data(), n, !is_symmetric}, z.data(), roots_[i], x.data()));
        if (is_symmetric) continue;
        for (int64_t j = 0; j < n; ++j) x[j] *= d[j];
        x[of_middle] = -1;
        store(row_of(room_in(left.all.weights, n), i),
              std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0));
      }
    });
  }

  /// The new vectors take the block's first rows. Deflated ones move from there to rows set free.
  std::vector<std::pair<int64_t, int64_t>> moves_of_deflated() const {
    std::vector<bool> is_free(rows.size());
    for (const Pole& pole : poles_) is_free[pole.row - rows.first] = true;
    std::vector<std::pair<int64_t, int64_t>> moves;
    for (int64_t from = 0, to = count(); from < count(); ++from) {
      if (is_free[from]) continue;
      while (!is_free[to]) ++to;
      moves.emplace_back(rows.first + from, rows.first + to++);
    }
    return moves;
  }

  void combine(const Vectors<Real>& vectors,
               const std::vector<std::pair<int64_t, int64_t>>& moves) const {
    const int64_t first = vectors.span.first;
    const int64_t length = vectors.span.size();
    const Matrices old = room_in(vectors.all.halves, length);
    parallel_ranges(count(), ceil_div(kGrainSize / 2, length), [&](int64_t begin, int64_t end) {
      for (int64_t j = begin; j < end; ++j) {
        const Real* const from = vectors[poles_[j].row] + first;
        std::transform(from, from + length, row_of(old, j), [](Real x) { return flushed(x); });
      }
    });
    for (const auto& [from, to] : moves)
      std::copy_n(vectors[from] + first, length, vectors[to] + first);
    const auto multiply = [&](Range terms, Range columns) {
      for (int64_t i = 0; terms.size() == 0 && i < count(); ++i)
        std::fill_n(vectors[rows.first + i] + first + columns.first, columns.size(), 0);
      if (terms.size() == 0) return;
      matmul({{{1, 1}, count(), columns.size(), terms.size()},
              from_element(room_in(vectors.all.weights, count()), {}, 0, terms.first),
              from_element(old, {}, terms.first, columns.first),
              from_element(vectors.all.vectors, {}, rows.first, first + columns.first)});
    };
    const auto after = [&](Support support) {
      return std::ranges::upper_bound(poles_, support, {}, &Pole::support) - poles_.begin();
    };
    const int64_t half = rows.middle() + (is_symmetric ? 0 : 1) - first;
    multiply({0, after(Support::kBoth)}, {0, half});
    multiply({after(Support::kFirstHalf), count()}, {half, length});
  }

  SecularKernels kernels_ = secular_kernels();
  std::vector<Pole> poles_;
  std::vector<SecularRoot> roots_;
  double scale_ = 0;
  double z_norm_ = 1;
};

/// Solves blocks of about equal size. While they are many, each is one thread's work.
template <class Real>
bool solve_blocks(const std::vector<Block<Real>>& blocks) {
  const bool are_many = std::ssize(blocks) >= threads_at_hand();
  std::atomic<bool> has_converged = true;
  const bool has_leaf =
      std::ranges::any_of(blocks, [](const auto& block) { return block.rows.size() <= kLeaf; });
  if (blocks.size() > 1 && (are_many || has_leaf)) {
    parallel_ranges(std::ssize(blocks), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (!solve_blocks<Real>({blocks[i]})) has_converged = false;
      }
    });
    return has_converged;
  }
  if (has_leaf) return blocks[0].iterate();
  std::vector<Block<Real>> halves;
  for (const Block<Real>& block : blocks) {
    halves.push_back(block.first_half());
    halves.push_back(block.second_half());
  }
  if (!solve_blocks(halves)) return false;
  allow_stop();
  constexpr int64_t kWorthAllThreads = 256;
  parallel_ranges(std::ssize(blocks),
                  blocks[0].rows.size() >= kWorthAllThreads ? std::ssize(blocks) : 1,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i) Merge<Real>(blocks[i]).run();
                  });
  return true;
}

template <class Real>
bool solve_band(Band& band, const BandVectors& left, const BandVectors* right) {
  const Block<Real> whole{band, right == nullptr, {left}, {right != nullptr ? *right : left}};
  return solve_blocks<Real>({whole.part({0, std::ssize(band.diagonal)})});
}

}  // namespace

bool divide_and_conquer(Band& band, const BandVectors& left, const BandVectors* right) {
  return (left.vectors.dtype == float32 ? solve_band<float> : solve_band<double>)(band, left,
                                                                                  right);
}

}  // namespace numweft::cpu
