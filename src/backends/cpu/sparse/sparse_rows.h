#pragma once

// What the CPU's kernels for sparse matrices share.

#include <complex>

#include "core/storage.h"
#include "primitives/sparse.h"

namespace numweft::cpu {

template <class T>
T* elements(const Tensor& x) {
  return reinterpret_cast<T*>(address_of(x));
}

template <class T>
struct RawRows {
  explicit RawRows(const SparseRows& rows)
      : pointers(elements<int32_t>(rows.pointers)),
        indices(elements<int32_t>(rows.indices)),
        values(elements<T>(rows.values)) {}

  int32_t* pointers;
  int32_t* indices;
  T* values;
};

/// Calls `work` with a value of the type that arithmetic on `dtype` happens in.
template <class Work>
auto with_sparse_type(DType dtype, const Work& work) {
  switch (dtype) {
    case float32: return work(float{});
    case float64: return work(double{});
    case complex64: return work(std::complex<float>{});
    case complex128: return work(std::complex<double>{});
    // Integer arithmetic is unsigned, so that overflow wraps.
    default: return work(uint64_t{});
  }
}

}  // namespace numweft::cpu
