// Complete and incomplete LU.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <queue>

#include "base/errors.h"
#include "base/interrupts.h"
#include "sparse/direct/host.h"

namespace numweft::sparse::host {
namespace {

/// Gilbert and Peierls's left-looking method (1988), with Eisenstat and Liu's pruning (1992).
/// Columns of L that have the same rows form a supernode, whose updates are summed before they are
/// scattered.
template <class T>
class Elimination {
 public:
  Elimination(std::string_view name, const Matrix<T>& a, const Pivoting& pivoting)
      : name_(name), a_(a), pivoting_(pivoting) {
    for (size_t at = 0; at < a.values.size(); ++at)
      row_sizes_[a.indices[at]] = std::max(row_sizes_[a.indices[at]], std::abs(a.values[at]));
  }

  Lu<T> run() {
    for (int32_t k = 0; k < size_; ++k) {
      if (k % 256 == 0) allow_interruption();
      const int32_t column = pivoting_.column_order[k];
      find_reach(k, column);
      for (int64_t at = a_.begin(column); at < a_.end(column); ++at)
        x_[a_.indices[at]] = a_.values[at];
      for (auto node = reached_.rbegin(); node != reached_.rend(); ++node) update_by(nodes_[*node]);
      upper_.finish_line();
      store_column(k, choose_pivot(k, column));
    }
    Matrix<T> lower{{size_}};
    for (const Supernode& node : nodes_) {
      for (int32_t j = 0; j < node.width; ++j) {
        for (size_t i = j + 1; i < node.rows.size(); ++i)
          lower.add(step_of_[node.rows[i]], node.values[j * node.rows.size() + i]);
        lower.finish_line();
      }
    }
    nodes_ = {};
    return {lower.transposed(), diagonal_, upper_.transposed(), inverse_order(step_of_)};
  }

 private:
  struct Supernode {
    int32_t first_step;
    int32_t width;
    /// The supernode's pivot rows, in order, and then the rows below.
    Indices rows;
    /// Its dense block of L, column-major.
    std::vector<T> values;
    /// The rows that the depth-first search must still follow after pruning. Empty until it is
    /// pruned.
    Indices links{};
    int32_t reached_at = -1;
    /// The first of its columns that the present one depends on.
    int32_t entered = 0;
  };

  /// The symbolic step, a depth-first search. It lists in `reached_` the supernodes that update
  /// this column, in reverse topological order, and in `candidates_` the rows that may be its
  /// pivot.
  void find_reach(int32_t k, int32_t column) {
    reached_.clear();
    candidates_.clear();
    const int32_t* next = a_.indices.data() + a_.begin(column);
    const int32_t* end = a_.indices.data() + a_.end(column);
    int32_t current = -1;
    while (next != end || current >= 0) {
      if (next == end) {
        reached_.push_back(current);
        std::tie(current, next, end) = path_.back();
        path_.pop_back();
        continue;
      }
      const int32_t row = *next++;
      if (std::exchange(seen_at_[row], k) == k) continue;
      const int32_t step = step_of_[row];
      if (step < 0) {
        candidates_.push_back(row);
        continue;
      }
      Supernode& node = nodes_[node_of_[step]];
      const bool is_new = std::exchange(node.reached_at, k) != k;
      node.entered = std::min(is_new ? size_ : node.entered, step - node.first_step);
      if (!is_new) continue;
      path_.emplace_back(current, next, end);
      current = node_of_[step];
      const Indices& rows = node.links.empty() ? node.rows : node.links;
      next = rows.data() + (node.links.empty() ? node.width : 0);
      end = rows.data() + rows.size();
    }
  }

  void update_by(const Supernode& node) {
    const int64_t height = std::ssize(node.rows);
    const int32_t* const rows = node.rows.data();
    T* __restrict const sums = sums_.data();
    if (node.entered + 1 == node.width) {
      const T factor = std::exchange(x_[rows[node.entered]], T{});
      const T* const column = &node.values[node.entered * height];
      upper_.add(node.first_step + node.entered, factor);
      for (int64_t i = node.width; i < height; ++i) x_[rows[i]] -= times(column[i], factor);
      return;
    }
    std::fill(sums + node.entered, sums + height, T{});
    for (int32_t j = node.entered; j < node.width;) {
      // Four columns at a time, for one pass over the sums.
      const int32_t count = std::min(4, node.width - j);
      T factors[4]{};
      const T* columns[4];
      for (int c = 0; c < 4; ++c) columns[c] = &node.values[(j + std::min(c, count - 1)) * height];
      for (int c = 0; c < count; ++c) {
        factors[c] = std::exchange(x_[rows[j + c]], T{}) - sums[j + c];
        upper_.add(node.first_step + j + c, factors[c]);
        for (int32_t i = j + c + 1; i < j + count; ++i) sums[i] += times(columns[c][i], factors[c]);
      }
      j += count;
      for (int64_t i = j; i < height; ++i) {
        sums[i] += (times(columns[0][i], factors[0]) + times(columns[1][i], factors[1])) +
                   (times(columns[2][i], factors[2]) + times(columns[3][i], factors[3]));
      }
    }
    for (int64_t i = node.width; i < height; ++i) x_[rows[i]] -= sums[i];
  }

  /// Scaled threshold pivoting. Each candidate is measured against the largest entry of its row, so
  /// that scaling an equation does not change the choice.
  int32_t choose_pivot(int32_t k, int32_t column) const {
    const auto size_of = [&](int32_t row) { return std::abs(x_[row]) / row_sizes_[row]; };
    int32_t best = -1;
    double largest = 0;
    for (const int32_t row : candidates_) {
      if (size_of(row) <= largest) continue;
      largest = size_of(row);
      best = row;
    }
    if (best < 0 || (largest < 1e-9 && is_only_rounding(k, best)))
      fail<linalg::LinAlgError>("{}: the matrix is singular: column {} depends on others", name_,
                                column);
    const int32_t preferred = pivoting_.preferred_rows[column];
    const bool will_do = step_of_[preferred] < 0 && x_[preferred] != T{} &&
                         size_of(preferred) >= pivoting_.threshold * largest;
    return will_do ? preferred : best;
  }

  /// Whether a small pivot is what rounding has left of larger terms.
  bool is_only_rounding(int32_t k, int32_t row) const {
    double terms = 0;
    int64_t at = upper_.begin(k);
    for (auto id = reached_.rbegin(); id != reached_.rend(); ++id) {
      const Supernode& node = nodes_[*id];
      const size_t i = std::ranges::find(node.rows, row) - node.rows.begin();
      for (int32_t j = node.entered; j < node.width; ++j, ++at) {
        if (i < node.rows.size())
          terms += std::abs(node.values[j * node.rows.size() + i] * upper_.values[at]);
      }
    }
    return std::abs(x_[row]) <= DBL_EPSILON * (k + 1) * terms;
  }

  void store_column(int32_t k, int32_t pivot) {
    diagonal_.push_back(x_[pivot]);
    step_of_[pivot] = k;
    // The column joins the last supernode if they have the same rows. If it depends on that
    // supernode, it has all of its rows, so comparing the counts is enough.
    const bool extends = k > 0 && nodes_.back().reached_at == k &&
                         nodes_.back().rows.size() == nodes_.back().width + candidates_.size();
    if (!extends) nodes_.push_back({k, 0, candidates_, {}});
    Supernode& node = nodes_.back();
    const size_t height = node.rows.size();
    const size_t place =
        std::find(node.rows.begin() + node.width, node.rows.end(), pivot) - node.rows.begin();
    std::swap(node.rows[node.width], node.rows[place]);
    for (int32_t j = 0; j < node.width; ++j)
      std::swap(node.values[j * height + node.width], node.values[j * height + place]);
    node.values.resize(node.values.size() + height);
    for (size_t i = node.width; i < height; ++i)
      node.values[node.width * height + i] = std::exchange(x_[node.rows[i]], T{}) / diagonal_[k];
    ++node.width;
    node_of_[k] = static_cast<int32_t>(nodes_.size() - 1);

    // Symmetric pruning. If a supernode has the pivot's row, later searches reach its unpivoted
    // rows through this column, so they need follow only its pivoted rows.
    for (const int32_t id : reached_) {
      Supernode& earlier = nodes_[id];
      if (id == node_of_[k] || !earlier.links.empty()) continue;
      const auto below = earlier.rows.begin() + earlier.width;
      if (std::find(below, earlier.rows.end(), pivot) == earlier.rows.end()) continue;
      std::copy_if(below, earlier.rows.end(), std::back_inserter(earlier.links),
                   [&](int32_t row) { return step_of_[row] >= 0; });
    }
  }

  std::string_view name_;
  const Matrix<T>& a_;
  const Pivoting& pivoting_;
  int32_t size_ = a_.count();
  std::vector<double> row_sizes_ = std::vector<double>(size_, DBL_MIN);
  /// For each row, the step at which it was the pivot, or -1.
  Indices step_of_ = Indices(size_, -1);
  Indices node_of_ = Indices(size_);
  Indices seen_at_ = Indices(size_, -1);
  std::vector<Supernode> nodes_;
  /// U, stored by columns.
  Matrix<T> upper_{{size_}};
  std::vector<T> diagonal_;

  /// The current column as a dense vector. It is all zeros between columns.
  std::vector<T> x_ = std::vector<T>(size_);
  std::vector<T> sums_ = std::vector<T>(size_);
  Indices reached_;
  Indices candidates_;
  std::vector<std::tuple<int32_t, const int32_t*, const int32_t*>> path_;
};

}  // namespace

template <class T>
Lu<T> factor_lu(std::string_view name, const Matrix<T>& columns, const Pivoting& pivoting) {
  return Elimination<T>(name, columns, pivoting).run();
}

// Incomplete LU, row by row, as in Saad's ILUT (1994). An entry of the matrix has fill level 0, and
// a fill-in has the sum of its two parents' levels plus 1.
template <class T>
Lu<T> factor_incompletely(std::string_view name, const Matrix<T>& rows, const Dropping& dropping) {
  const int32_t size = rows.count();
  Lu<T> lu{{{size}}, {}, {{size}}, natural_order(size)};
  std::vector<int64_t> upper_levels;
  std::vector<T> x(size);
  std::vector<int64_t> levels(size, -1);
  Indices touched;
  for (int32_t i = 0; i < size; ++i) {
    if (i % 256 == 0) allow_interruption();
    std::priority_queue<int32_t, Indices, std::greater<>> waiting;
    const auto touch = [&](int32_t column, int64_t level) {
      if (levels[column] < 0) {
        touched.push_back(column);
        if (column < i) waiting.push(column);
      }
      levels[column] = levels[column] < 0 ? level : std::min(levels[column], level);
    };
    double norm = 0;
    touch(i, 0);
    for (int64_t at = rows.begin(i); at < rows.end(i); ++at) {
      touch(rows.indices[at], 0);
      x[rows.indices[at]] = rows.values[at];
      norm = std::hypot(norm, std::abs(rows.values[at]));
    }
    const auto is_kept = [&](int32_t column) {
      return levels[column] <= dropping.level && std::abs(x[column]) >= dropping.tolerance * norm;
    };
    while (!waiting.empty()) {
      const int32_t k = waiting.top();
      waiting.pop();
      if (!is_kept(k)) continue;
      const T factor = x[k] / lu.diagonal[k];
      for (int64_t at = lu.upper.begin(k); at < lu.upper.end(k); ++at) {
        touch(lu.upper.indices[at], std::min<int64_t>(levels[k] + upper_levels[at] + 1, INT32_MAX));
        x[lu.upper.indices[at]] -= times(factor, lu.upper.values[at]);
      }
    }
    if (x[i] == T{} || !std::isfinite(std::abs(x[i]))) {
      fail<linalg::LinAlgError>(
          "{}: the pivot of row {} is {}, and it does not exchange rows; splu does", name, i,
          std::abs(x[i]));
    }
    lu.diagonal.push_back(x[i]);

    Indices kept;
    std::ranges::copy_if(touched, std::back_inserter(kept),
                         [&](int32_t j) { return j != i && is_kept(j); });
    const double most =
        dropping.fill.value_or(size) * static_cast<double>(rows.end(i) - rows.begin(i)) - 1;
    if (dropping.fill && static_cast<double>(kept.size()) > most) {
      std::ranges::stable_sort(kept, std::greater(), [&](int32_t j) { return std::abs(x[j]); });
      kept.resize(static_cast<size_t>(std::max(most, 0.0)));
    }
    std::ranges::sort(kept);
    for (const int32_t j : kept) {
      if (j < i) {
        lu.lower.add(j, x[j] / lu.diagonal[j]);
      } else {
        lu.upper.add(j, x[j]);
        upper_levels.push_back(levels[j]);
      }
    }
    lu.lower.finish_line();
    lu.upper.finish_line();
    for (const int32_t j : touched) {
      x[j] = T{};
      levels[j] = -1;
    }
    touched.clear();
  }
  return lu;
}

template Lu<double> factor_lu(std::string_view, const Matrix<double>&, const Pivoting&);
template Lu<Complex> factor_lu(std::string_view, const Matrix<Complex>&, const Pivoting&);
template Lu<double> factor_incompletely(std::string_view, const Matrix<double>&, const Dropping&);
template Lu<Complex> factor_incompletely(std::string_view, const Matrix<Complex>&, const Dropping&);

}  // namespace numweft::sparse::host
