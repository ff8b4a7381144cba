#pragma once

// Takes a matrix to the host to be factored, and brings the factors back to be solved with.

#include "sparse/direct/host.h"
#include "sparse/direct/triangle.h"

namespace numweft::sparse::linalg {

/// Calls `work` with the rows of `a`, in double precision.
template <class Work>
auto on_host(std::string_view name, const Array& a, const Work& work) {
  const Array rows = a.to_device(Device());
  if (!all(isfinite(rows.data())).item<bool>())
    fail<ValueError>("{}: the matrix has an infinity or NaN", name);
  const host::Lines lines{static_cast<int32_t>(a.shape()[1]), rows.indptr().to_vector<int64_t>(),
                          rows.indices().to_vector<int32_t>()};
  return is_complex(a.dtype())
             ? work(host::Matrix<host::Complex>{lines, rows.data().to_vector<host::Complex>()})
             : work(host::Matrix<double>{lines, rows.data().to_vector<double>()});
}

inline Tensor beside(const Array& a, const host::Indices& indices) {
  return asarray(indices, {.device = a.device()});
}

template <class T>
Triangle triangle_like(std::string_view name, const Array& a, const host::Matrix<T>& strict,
                       const std::vector<T>& diagonal, bool is_lower) {
  const Dims shape{strict.count(), strict.width};
  check_sizes(name, shape, std::ssize(strict.indices));
  const Tensor values = asarray(strict.values, {a.dtype(), Device()});
  const Tensor pivots = asarray(diagonal, {a.dtype(), Device()});
  if (!(all(isfinite(values)) & all(isfinite(pivots) & (pivots != 0))).item<bool>())
    fail<dense::LinAlgError>("{}: the factors are out of the range of {}", name, a.dtype());
  const SharedPattern pattern = Pattern::of_pointers(
      shape, asarray(strict.pointers, {.device = a.device()}), beside(a, strict.indices));
  return {Array(pattern, values.to_device(a.device())), pivots.to_device(a.device()), is_lower};
}

inline void require_shape(const Array& a, const Dims& shape) {
  if (a.shape() != shape)
    fail<ValueError>("refactor: the matrix has shape {}, and the factors {}", a.shape(), shape);
}

}  // namespace numweft::sparse::linalg
