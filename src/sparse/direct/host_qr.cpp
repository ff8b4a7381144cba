// Left-looking sparse Householder QR. All but the first of a reflector's rows pass to its parent in
// the column elimination tree: the next reflector that touches any of them.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/errors.h"
#include "base/interrupts.h"
#include "sparse/direct/host.h"

namespace numweft::sparse::host {
namespace {

template <class T>
void reflect(const Matrix<T>& vectors, int32_t j, std::vector<T>& x) {
  T along{};
  for (int64_t at = vectors.begin(j); at < vectors.end(j); ++at)
    along += conjugate(vectors.values[at]) * x[vectors.indices[at]];
  for (int64_t at = vectors.begin(j); at < vectors.end(j); ++at)
    x[vectors.indices[at]] -= vectors.values[at] * along;
}

template <class T>
int32_t first_row(const Matrix<T>& vectors, int32_t j) {
  return vectors.indices[vectors.begin(j)];
}

}  // namespace

template <class T>
void Reflectors<T>::apply_adjoint(std::vector<T>& x, T* result) const {
  for (int32_t j = 0; j < vectors.count(); ++j) {
    reflect(vectors, j, x);
    result[j] = x[first_row(vectors, j)];
  }
}

template <class T>
void Reflectors<T>::apply(const T* x, std::vector<T>& result) const {
  for (int32_t j = vectors.count() - 1; j >= 0; --j) {
    result[first_row(vectors, j)] = x[j];
    reflect(vectors, j, result);
  }
}

template <class T>
Qr<T> factor_qr(std::string_view name, const Matrix<T>& columns, const Indices& order) {
  const int32_t size = columns.count();
  Matrix<T> vectors{{columns.width}};
  Matrix<T> upper{{size}};
  std::vector<T> diagonal;
  std::vector<T> x(columns.width);
  Indices first_reflector(columns.width, -1);
  Indices parent(size, -1);
  Indices reached_at(size, -1);
  for (int32_t k = 0; k < size; ++k) {
    allow_interruption();
    Indices reached;
    Indices rows;
    double largest = 0;
    for (int64_t at = columns.begin(order[k]); at < columns.end(order[k]); ++at) {
      const int32_t row = columns.indices[at];
      x[row] = columns.values[at];
      largest = std::max(largest, std::abs(x[row]));
      if (first_reflector[row] < 0) {
        first_reflector[row] = k;
        rows.push_back(row);
      }
      for (int32_t j = first_reflector[row]; j != k && reached_at[j] != k; j = parent[j]) {
        reached_at[j] = k;
        reached.push_back(j);
        if (parent[j] >= 0) continue;
        parent[j] = k;
        rows.insert(rows.end(), vectors.indices.begin() + vectors.begin(j) + 1,
                    vectors.indices.begin() + vectors.end(j));
      }
    }
    // In units of the largest entry, squares neither overflow nor vanish.
    double above = 0;
    std::ranges::sort(reached);
    for (const int32_t j : reached) {
      reflect(vectors, j, x);
      const T element = std::exchange(x[first_row(vectors, j)], T{});
      if (element != T{}) upper.add(j, element);
      above += std::norm(element / largest);
    }
    upper.finish_line();
    double below = 0;
    for (const int32_t row : rows) below += std::norm(x[row] / largest);
    const double length = std::sqrt(below);
    if (!(length > 20 * DBL_EPSILON * std::sqrt(columns.width * above))) {
      fail<linalg::LinAlgError>(
          "{}: the matrix lacks full rank: line {} of its shorter side depends on others", name,
          order[k]);
    }
    // The row with the largest entry is the pivot, which keeps small rows from being swamped.
    std::iter_swap(rows.begin(), std::ranges::max_element(
                                     rows, {}, [&](int32_t row) { return std::abs(x[row]); }));
    const T head = x[rows[0]] / largest;
    const T image = -head / std::abs(head) * length;
    diagonal.push_back(image * largest);
    x[rows[0]] -= diagonal.back();
    const double scale = std::sqrt(length * (length + std::abs(head))) * largest;
    for (const int32_t row : rows) vectors.add(row, std::exchange(x[row], T{}) / scale);
    vectors.finish_line();
  }
  return {{std::move(vectors)}, std::move(diagonal), upper.transposed()};
}

template struct Reflectors<double>;
template struct Reflectors<Complex>;
template Qr<double> factor_qr(std::string_view, const Matrix<double>&, const Indices&);
template Qr<Complex> factor_qr(std::string_view, const Matrix<Complex>&, const Indices&);

}  // namespace numweft::sparse::host
