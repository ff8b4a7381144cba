#pragma once

// Factorisations on the host. `T` is double or its complex number.

#include <complex>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>
#include "base/host_complex.h"

namespace numweft::sparse::host {

using Indices = std::vector<int32_t>;
using Complex = std::complex<double>;

/// The places of a matrix, by lines. These are its rows, unless something says that they are
/// columns.
struct Lines {
  int32_t width = 0;
  std::vector<int64_t> pointers{0};
  Indices indices{};

  int32_t count() const { return static_cast<int32_t>(pointers.size() - 1); }
  int64_t begin(int32_t line) const { return pointers[line]; }
  int64_t end(int32_t line) const { return pointers[line + 1]; }
  void finish_line() { pointers.push_back(std::ssize(indices)); }
};

template <class T>
struct Matrix : Lines {
  std::vector<T> values{};

  void add(int32_t index, T value) {
    indices.push_back(index);
    values.push_back(value);
  }

  /// Its lines are in order, even if ours are not.
  Matrix transposed() const {
    Matrix result{{count(), std::vector<int64_t>(width + 2), Indices(indices.size())},
                  std::vector<T>(values.size())};
    for (const int32_t index : indices) ++result.pointers[index + 2];
    std::partial_sum(result.pointers.begin(), result.pointers.end(), result.pointers.begin());
    for (int32_t line = 0; line < count(); ++line) {
      for (int64_t at = begin(line); at < end(line); ++at) {
        const int64_t place = result.pointers[indices[at] + 1]++;
        result.indices[place] = line;
        result.values[place] = values[at];
      }
    }
    result.pointers.pop_back();
    return result;
  }
};

inline Indices natural_order(int32_t count) {
  Indices order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}
inline Indices inverse_order(const Indices& order) {
  Indices inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int32_t>(i);
  return inverse;
}

// Orders. These take a matrix by columns.

/// For each column a row with an entry there, no two the same. Nothing if there are no such rows.
std::optional<Indices> maximum_transversal(const Lines& columns);
/// The part of the entries that have a mirror image, once each column's row is on the diagonal.
double symmetry_of(const Lines& columns, const Indices& rows);
/// The columns, so that there is little fill if those rows are the pivots.
Indices symmetric_order(const Lines& columns, const Indices& rows);
/// The columns, so that there is little fill whatever the pivots are.
Indices column_order(const Lines& columns);

/// Row `row_order[i]` and column `column_order[j]` meet at (i, j) of (I + lower)(diagonal + upper).
template <class T>
struct Lu {
  Matrix<T> lower;
  std::vector<T> diagonal;
  Matrix<T> upper;
  Indices row_order;
};

struct Pivoting {
  Indices column_order;
  /// For each column, the row that is its pivot if it is `threshold` times the largest.
  Indices preferred_rows;
  double threshold;
};
template <class T>
Lu<T> factor_lu(std::string_view name, const Matrix<T>& columns, const Pivoting& pivoting);

struct Dropping {
  int64_t level = INT32_MAX;
  double tolerance = 0;
  std::optional<double> fill{};
};
template <class T>
Lu<T> factor_incompletely(std::string_view name, const Matrix<T>& rows, const Dropping& dropping);

/// Q is a product of reflectors I - v vᴴ, each of which leaves a row of R at its first place.
template <class T>
struct Reflectors {
  Matrix<T> vectors;

  /// From all rows to those of R, for one column.
  void apply_adjoint(std::vector<T>& x, T* result) const;
  /// The other way.
  void apply(const T* x, std::vector<T>& result) const;
};

template <class T>
struct Qr {
  Reflectors<T> q;
  std::vector<T> diagonal;
  Matrix<T> upper;
};
template <class T>
Qr<T> factor_qr(std::string_view name, const Matrix<T>& columns, const Indices& order);

}  // namespace numweft::sparse::host
