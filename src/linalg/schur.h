#pragma once

// Between tensors and the host's algorithms.

#include "linalg/host/host.h"
#include "linalg/routine.h"

namespace numweft::linalg {

/// Refuses to go on while a function is being compiled.
void require_eager(std::string_view name);

/// A copy on the CPU in double precision, whose rows are contiguous. It refuses what is not finite.
Tensor on_host(std::string_view name, const Tensor& x, bool as_complex);
/// The way back, to the device and the precision of `like`.
Tensor from_host(const Tensor& x, const Tensor& like);

template <class T = host::Complex>
host::Matrix<T> matrix_at(const Tensor& x, int64_t item) {
  return {static_cast<T*>(x.data()) + item * x.strides()[0], rows_of(x), x.strides()[1]};
}

/// Up to this, rotating a whole matrix is faster than multiplying it.
inline constexpr int64_t kSmallSchurSide = 96;

// These work in place, on a stack of one matrix on the host, whose rows are contiguous.

/// Leaves Qᴴ a Q. If given, the identity `q` becomes Q.
void reduce_to_hessenberg(const Tensor& a, const std::optional<Tensor>& q);
/// As `host::reduce_to_schur_form`. Without Z, it finishes only the blocks on the diagonal.
bool reduce_by_products(const Tensor& a, const std::optional<Tensor>& z_transposed);

/// The stack of an argument that no transform may follow.
Stack constant_stack(std::string_view name, const Tensor& x);

/// Both are complex, and on the host. An eigenvalue of a real matrix that is real has no imaginary
/// part.
SchurResult triangular_schur(std::string_view name, const Tensor& a);

}  // namespace numweft::linalg
