// QR, eigh and svd, as routines.

#include "linalg/blocked.h"
#include "linalg/factors.h"
#include "linalg/formulas.h"
#include "linalg/host/row_blocks.h"
#include "linalg/spectral/spectral.h"

namespace numweft::linalg {
namespace {

OptionalTensors qr_tangents(const RoutineCall& call, const OptionalTensors& given) {
  const int64_t n = columns_of(call.in[0]);
  const int64_t width = columns_of(call.out[0]);
  const Tensor q = width < n ? factor_qr(call.name, call.in[0], n).q : columns(call.out[0], 0, n);
  const Tensor& r = call.out[1];
  const Tensor over_r = solve_triangle(r.mT(), given[0]->mT(), kLower).mT();
  const Tensor inner = matmul(adjoint(q), over_r);
  // `inner` is the skew-Hermitian Qᴴ dQ plus the upper triangular dR R⁻¹. This extracts the second,
  // whose diagonal is real.
  const Tensor upper = where(on_diagonal(r), real_part(inner), triu(inner + adjoint(inner)));
  const Tensor of_q = over_r - matmul(q, upper);
  if (width <= n) return {columns(of_q, 0, width), matmul(upper, r)};
  // The extra columns of a complete Q are not unique. They get the smallest change that keeps them
  // orthogonal to the first n.
  return {concat({of_q, -matmul(q, matmul(adjoint(of_q), columns(call.out[0], n)))}, 2),
          matmul(upper, r)};
}

constexpr Routine kQr{
    .run =
        [](const RoutineCall& call) {
          if (columns_of(call.out[0]) <= columns_of(call.in[0])) {
            const ThinQr factors(call.in[0]);
            if (call.out[0].size() > 0) factors.multiply(call.out[0]);
            return factors.copy_r(call.out[1]);
          }
          const auto reflectors = blocked::Reflectors::of(column_major(call.in[0]));
          reflectors.form(call.out[0]);
          copy_upper(call.out[1], rows(reflectors.packed, 0, columns_of(call.in[0])));
        },
    .tangents = qr_tangents,
    .is_surveyed = true};

bool has_vectors(const RoutineCall& call) { return call.out.size() > 1; }

constexpr Routine kEigh{
    .run =
        [](const RoutineCall& call) {
          const EigResult found = spectral::eigh(call.in[0], has_vectors(call));
          copyto(call.out[0], found.eigenvalues);
          if (has_vectors(call)) copyto(call.out[1], found.eigenvectors);
        },
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          const Tensor v = has_vectors(call)
                               ? call.out[1]
                               : factor_eigh(call.name, call.in[0], true).eigenvectors;
          const Tensor inner = matmul(adjoint(v), matmul(hermitian_part(*given[0]), v));
          OptionalTensors found{real_part(diagonal_row(inner)).copy()};
          if (has_vectors(call)) found.emplace_back(matmul(v, inner * inverse_gaps(call.out[0])));
          return found;
        },
    .is_surveyed = true};

OptionalTensors svd_tangents(const RoutineCall& call, const OptionalTensors& given) {
  const Tensor& s = call.out[0];
  const SvdResult again = has_vectors(call) ? SvdResult{} : factor_svd(call.name, call.in[0], true);
  const Tensor u = has_vectors(call) ? call.out[1] : again.u;
  const Tensor v = has_vectors(call) ? call.out[2] : adjoint(again.vh);
  const Tensor along_v = matmul(*given[0], v);
  const Tensor inner = matmul(adjoint(u), along_v);
  const Tensor of_s = real_part(diagonal_row(inner)).copy();
  if (!has_vectors(call)) return {of_s};
  // The Hermitian part of Uᴴ dA V rotates U and V the same way, and the skew-Hermitian part rotates
  // them in opposite ways.
  const Tensor hermitian = hermitian_part(inner);
  const Tensor sums = s + s.mT();
  const Tensor together = hermitian * inverse_gaps(s);
  const Tensor apart = (inner - hermitian) / where(sums == 0, 1, sums);
  Tensor of_u = matmul(u, together + apart);
  if (rows_of(u) > columns_of(u)) of_u = of_u + (along_v - matmul(u, inner)) / s;
  return {of_s, of_u, matmul(v, together - apart)};
}

constexpr Routine kSvd{.run =
                           [](const RoutineCall& call) {
                             const SvdResult found = spectral::svd(call.in[0], has_vectors(call));
                             copyto(call.out[0], found.s);
                             if (!has_vectors(call)) return;
                             copyto(call.out[1], found.u);
                             copyto(call.out[2], found.vh);
                           },
                       .tangents = svd_tangents,
                       .is_surveyed = true};

}  // namespace

QrResult factor_qr(std::string_view name, const Tensor& a, int64_t width) {
  const Tensors results = apply_routine(
      kQr, name, {a}, {{rows_of(a), width, a.dtype()}, {columns_of(a), columns_of(a), a.dtype()}});
  return {results[0], results[1]};
}

EigResult factor_eigh(std::string_view name, const Tensor& a, bool wants_vectors) {
  std::vector<MatrixSpec> specs{{1, columns_of(a), real_dtype(a.dtype())}, MatrixSpec::of(a)};
  specs.resize(wants_vectors ? 2 : 1);
  const Tensors results = apply_routine(kEigh, name, {a}, specs);
  return {results[0], wants_vectors ? results[1] : Tensor()};
}

SvdResult factor_svd(std::string_view name, const Tensor& a, bool wants_vectors) {
  const int64_t n = columns_of(a);
  if (rows_of(a) < n) {
    const SvdResult turned = factor_svd(name, a.mT(), wants_vectors);
    return wants_vectors ? SvdResult{turned.vh.mT(), turned.s, turned.u.mT()} : turned;
  }
  std::vector<MatrixSpec> specs{
      {1, n, real_dtype(a.dtype())}, MatrixSpec::of(a), {n, n, a.dtype()}};
  specs.resize(wants_vectors ? 3 : 1);
  const Tensors results = apply_routine(kSvd, name, {a}, specs);
  return wants_vectors ? SvdResult{results[1], results[0], adjoint(results[2])}
                       : SvdResult{{}, results[0], {}};
}

Tensor inverse_gaps(const Tensor& values) {
  const Tensor gaps = values - values.mT();
  const Tensor is_own = on_diagonal(gaps);
  return where(is_own, 0, 1 / where(is_own, 1, gaps));
}

}  // namespace numweft::linalg
