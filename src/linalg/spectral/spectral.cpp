// eigh and svd: they scale the matrix, make a tall one square by QR, and call the `spectrum`
// primitive or its stand-in.

#include "linalg/spectral/spectral.h"

#include "core/backend.h"
#include "linalg/blocked.h"
#include "linalg/faults.h"
#include "linalg/formulas.h"
#include "linalg/host/row_blocks.h"

namespace numweft::linalg::spectral {
namespace {

/// `out = x / unit`. A complex division would not be exact.
void divide_into(const Tensor& out, const Tensor& x, const Tensor& unit) {
  fill("in_units", out, {x, unit}, [](const Element& e) {
    const ir::Value real = ir::real(e.inputs[0]) / e.inputs[1];
    return is_complex(e.inputs[0].type()) ? ir::complex(real, ir::imag(e.inputs[0]) / e.inputs[1])
                                          : real;
  });
}

Tensor reflected(const Tensor& as_rows, const Spectrum::Reflectors& reflectors) {
  const int64_t first = rows_of(as_rows) - rows_of(reflectors.tau);
  Tensor x = as_rows.mT();
  blocked::Reflectors{rows(reflectors.vectors.mT(), first), reflectors.tau}.apply(rows(x, first));
  return x;
}

}  // namespace

Spectrum spectrum_of(const SpectrumTask& task) {
  const Tensor& a = task.matrices;
  const std::optional<Spectrum> own = backend_of(a).spectrum(task);
  if (!own) return (task.is_hermitian ? composed_eigh : composed_svd)(a, task.wants_vectors);
  if (own->unconverged) {
    fail<LinAlgError>("{}: the iteration did not converge for {}",
                      task.is_hermitian ? "eigh" : "svd",
                      describe_item(*own->unconverged, count_of(a)));
  }
  if (!own->left_reflectors) return *own;
  return {own->values, reflected(own->left, *own->left_reflectors),
          own->right_reflectors ? reflected(own->right, *own->right_reflectors) : Tensor()};
}

EigResult eigh(const Tensor& a, bool wants_vectors) {
  const Tensor whole = empty(a.shape(), same_kind(a));
  fill("hermitian", whole, {a, a.mT()}, [](const Element& x) {
    const ir::Value mirrored = x.inputs[1];
    const ir::Value above = is_complex(mirrored.type())
                                ? ir::complex(ir::real(mirrored), -ir::imag(mirrored))
                                : mirrored;
    const ir::Value diagonal = ir::cast(ir::real(mirrored), mirrored.type());
    return ir::select(x.row > x.column, x.inputs[0], ir::select(x.row < x.column, above, diagonal));
  });
  // All the elements of a matrix that holds an infinity or NaN become NaN.
  const Tensor unit = unit_or_nan(whole);
  divide_into(whole, whole, unit);
  const Spectrum found = spectrum_of({whole, true, wants_vectors});
  return {found.values * unit, found.left};
}

SvdResult svd(const Tensor& a, bool wants_vectors) {
  const int64_t n = columns_of(a);
  const Tensor unit = unit_or_nan(a);
  const Tensor square = empty({count_of(a), n, n}, same_kind(a));
  std::optional<ThinQr> tall;
  if (rows_of(a) > n) {
    tall.emplace(a, [&](const Tensor& to, const Tensor& from) { divide_into(to, from, unit); });
    tall->copy_r(square);
  } else {
    divide_into(square, a, unit);
  }
  Spectrum found = spectrum_of({square, false, wants_vectors});
  if (tall && wants_vectors) {
    const Tensor u = empty(a.shape(), same_kind(a));
    tall->multiply(u, found.left);
    found.left = u;
  }
  return {found.left, found.values * unit, found.right};
}

}  // namespace numweft::linalg::spectral
