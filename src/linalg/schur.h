#pragma once

// The bridge between tensors and the Schur algorithms, which run on the host.

#include "linalg/host/host.h"
#include "linalg/routine.h"

namespace numweft::linalg {

/// Refuses to go on while a function is being compiled.
void require_eager(std::string_view name);

/// A copy on the CPU in double precision, whose rows are contiguous. It refuses what is not finite.
Tensor on_host(std::string_view name, const Tensor& x, bool as_complex);
/// Converts a result to the device and the precision of `like`.
Tensor from_host(const Tensor& x, const Tensor& like);

template <class T = host::Complex>
host::Matrix<T> matrix_at(const Tensor& x, int64_t item) {
  return {static_cast<T*>(x.data()) + item * x.strides()[0], rows_of(x), x.strides()[1]};
}

/// Up to this side, the plain QR iteration is faster than the multishift one.
inline constexpr int64_t kSmallSchurSide = 96;

// These work in place, on a stack of one matrix on the host, whose rows are contiguous.

/// Replaces `a` with the Hessenberg matrix Qᴴ a Q. If given, `q` starts as the identity and becomes
/// Q.
void reduce_to_hessenberg(const Tensor& a, const std::optional<Tensor>& q);
/// The multishift version of `host::reduce_to_schur_form`. Without Z, it finishes only the diagonal
/// blocks.
bool multishift_qr(const Tensor& a, const std::optional<Tensor>& z_transposed);

/// The stack for an argument of a function that supports neither transforms nor compilation.
Stack constant_stack(std::string_view name, const Tensor& x);

/// The complex Schur form, on the host. The real eigenvalues of a real matrix have imaginary parts
/// of exactly zero.
SchurResult triangular_schur(std::string_view name, const Tensor& a);

}  // namespace numweft::linalg
