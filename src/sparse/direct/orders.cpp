// The approximate minimum degree orders, AMD and COLAMD, are Eigen's.

#include <Eigen/OrderingMethods>

#include "base/interrupts.h"
#include "sparse/direct/host.h"

namespace numweft::sparse::host {
namespace {

// The indices have 64 bits, because the orderings' workspaces are several times nnz.
using EigenPattern = Eigen::SparseMatrix<float, Eigen::ColMajor, int64_t>;
using EigenOrder = Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int64_t>;

/// Row r becomes row `renamed[r]`.
EigenPattern pattern_of(const Lines& columns, const Indices& renamed) {
  EigenPattern pattern(columns.width, columns.count());
  pattern.resizeNonZeros(std::ssize(columns.indices));
  std::ranges::copy(columns.pointers, pattern.outerIndexPtr());
  int64_t* const rows = pattern.innerIndexPtr();
  std::ranges::transform(columns.indices, rows, [&](int32_t row) { return renamed[row]; });
  for (int32_t j = 0; j < columns.count(); ++j)
    std::sort(rows + columns.begin(j), rows + columns.end(j));
  std::fill_n(pattern.valuePtr(), columns.indices.size(), 1.0F);
  return pattern;
}

Indices indices_of(const EigenOrder& order) {
  return {order.indices().data(), order.indices().data() + order.size()};
}

}  // namespace

// Duff's search for augmenting paths (1981), depth first, which looks ahead for a free row.
std::optional<Indices> maximum_transversal(const Lines& columns) {
  const int32_t size = columns.count();
  Indices row_of(size, -1);
  Indices column_of(size, -1);
  for (int32_t j = 0; j < size; ++j) {
    const auto first = columns.indices.begin();
    if (std::binary_search(first + columns.begin(j), first + columns.end(j), j))
      row_of[j] = column_of[j] = j;
  }
  std::vector<int64_t> unseen(columns.pointers);
  Indices visited_by(size, -1);
  struct Visit {
    int32_t column;
    int64_t next;
  };
  for (int32_t start = 0; start < size; ++start) {
    if (row_of[start] >= 0) continue;
    allow_interruption();
    std::vector<Visit> path{{start, columns.begin(start)}};
    int32_t free_row = -1;
    while (free_row < 0) {
      if (path.empty()) return std::nullopt;
      auto& [column, next] = path.back();
      int64_t& ahead = unseen[column];
      while (ahead < columns.end(column) && column_of[columns.indices[ahead]] >= 0) ++ahead;
      if (ahead < columns.end(column)) {
        free_row = columns.indices[ahead];
      } else if (next == columns.end(column)) {
        path.pop_back();
      } else if (const int32_t other = column_of[columns.indices[next++]];
                 other != column && visited_by[other] != start) {
        visited_by[other] = start;
        path.push_back({other, columns.begin(other)});
      }
    }
    // Each column of the path takes the row of the one after it.
    for (; !path.empty(); path.pop_back()) {
      column_of[free_row] = path.back().column;
      std::swap(free_row, row_of[path.back().column]);
    }
  }
  return row_of;
}

double symmetry_of(const Lines& columns, const Indices& rows) {
  const Indices column_of = inverse_order(rows);
  const auto first = columns.indices.begin();
  int64_t mirrored = 0;
  for (int32_t j = 0; j < columns.count(); ++j) {
    for (int64_t at = columns.begin(j); at < columns.end(j); ++at) {
      const int32_t other = column_of[columns.indices[at]];
      if (other != j)
        mirrored +=
            std::binary_search(first + columns.begin(other), first + columns.end(other), rows[j])
                ? 1
                : 0;
    }
  }
  const int64_t all = std::ssize(columns.indices) - columns.count();
  return all == 0 ? 1 : static_cast<double>(mirrored) / static_cast<double>(all);
}

Indices symmetric_order(const Lines& columns, const Indices& rows) {
  if (columns.count() == 0) return {};
  EigenOrder order;
  Eigen::AMDOrdering<int64_t>()(pattern_of(columns, inverse_order(rows)), order);
  return indices_of(order);
}

Indices column_order(const Lines& columns) {
  if (columns.indices.empty()) return natural_order(columns.count());
  EigenOrder places;
  Eigen::COLAMDOrdering<int64_t>()(pattern_of(columns, natural_order(columns.width)), places);
  return inverse_order(indices_of(places));
}

}  // namespace numweft::sparse::host
