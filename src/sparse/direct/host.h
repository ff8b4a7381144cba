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

/// A compressed sparsity pattern. Its lines are rows, as in CSR, unless a name or a comment says
/// that they are columns.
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

  /// The transpose, by a counting sort. Its indices are sorted within each line, even if these are
  /// not.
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

// Matchings and fill-reducing orderings. These take a pattern by columns.

/// Matches each column with a different row in which it has an entry. Returns nothing if the matrix
/// is structurally singular.
std::optional<Indices> maximum_transversal(const Lines& columns);
/// The pattern's symmetry: the fraction of off-diagonal entries that have a mirror image, once the
/// matched `rows` are permuted to the diagonal.
double symmetry_of(const Lines& columns, const Indices& rows);
/// The AMD order of the columns, which gives little fill if the matched `rows` are the pivots.
Indices symmetric_order(const Lines& columns, const Indices& rows);
/// The COLAMD order of the columns, which gives little fill whatever the pivots are.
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
  /// Threshold pivoting: a column's preferred row is its pivot if that entry is at least
  /// `threshold` times the largest candidate.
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

/// Q as a product of Householder reflectors I - v vᴴ. The first index of vector j is the row that
/// becomes row j of R.
template <class T>
struct Reflectors {
  Matrix<T> vectors;

  /// Writes Qᴴ x, one element for each row of R, to `result`. It overwrites `x`.
  void apply_adjoint(std::vector<T>& x, T* result) const;
  /// Writes Q x to `result`, which must start as zeros.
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
