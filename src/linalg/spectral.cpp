// eigh and svd: they scale the matrix, make a tall one square by QR, and call the `spectrum`
// primitive or its stand-in.

#include "linalg/spectral.h"

#include "core/backend.h"
#include "linalg/blocked.h"
#include "linalg/faults.h"

namespace numweft::linalg::spectral {
namespace {

Spectrum spectrum_of(const SpectrumTask& task) {
  const Tensor& a = task.matrices;
  const std::optional<Spectrum> own = backend_of(a).spectrum(task);
  if (!own) return (task.is_hermitian ? composed_eigh : composed_svd)(a, task.wants_vectors);
  if (own->unconverged) {
    fail<LinAlgError>("{}: the iteration did not converge for {}",
                      task.is_hermitian ? "eigh" : "svd",
                      describe_item(*own->unconverged, count_of(a)));
  }
  return *own;
}

/// Undoes the scaling. All the values of a matrix that holds an infinity or NaN become NaN.
Tensor scaled_back(const Tensor& values, const Tensor& a, const Tensor& unit) {
  return values * where(all(isfinite(a), {{1, 2}, true}), unit, NAN);
}

}  // namespace

EigResult eigh(const Tensor& a, bool wants_vectors) {
  const Tensor unit = unit_of(a);
  const Spectrum found = spectrum_of({a / unit, true, wants_vectors});
  return {scaled_back(found.values, a, unit), found.left};
}

SvdResult svd(const Tensor& a, bool wants_vectors) {
  const int64_t n = columns_of(a);
  const Tensor unit = unit_of(a);
  Tensor square = a / unit;
  std::optional<blocked::Reflectors> tall;
  if (rows_of(a) > n) {
    tall = blocked::Reflectors::of(column_major(square));
    square = triu(rows(tall->packed, 0, n));
  }
  Spectrum found = spectrum_of({square, false, wants_vectors});
  if (tall && wants_vectors) {
    const Tensor u = zeros(a.shape(), same_kind(a));
    copyto(rows(u, 0, n), found.left);
    tall->apply(u);
    found.left = u;
  }
  return {found.left, scaled_back(found.values, a, unit), found.right};
}

}  // namespace numweft::linalg::spectral
