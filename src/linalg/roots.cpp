// The polar factor and the Hermitian square root. They are smooth at repeated singular values or
// eigenvalues, though the vectors that they are made of are not, so they have custom derivatives.

#include "linalg/factors.h"

namespace numweft::linalg {
namespace {

constexpr Routine kUnitaryFactor{
    .run =
        [](const RoutineCall& call) {
          const auto [u, s, vh] = factor_svd(call.name, call.in[0], true);
          matmul(u, vh, {call.out[0]});
        },
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          const auto [u, s, vh] = factor_svd(call.name, call.in[0], true);
          const Tensor from_left = matmul(adjoint(u), *given[0]);
          const Tensor inner = matmul(from_left, adjoint(vh));
          Tensor change = matmul(matmul(u, (inner - adjoint(inner)) / (s + s.mT())), vh);
          if (rows_of(u) > columns_of(u))
            change = change + matmul((matmul(*given[0], adjoint(vh)) - matmul(u, inner)) / s, vh);
          if (rows_of(vh) < columns_of(vh))
            change = change + matmul(u / s, from_left - matmul(inner, vh));
          return OptionalTensors{change};
        }};

constexpr Routine kHermitianRoot{
    .run =
        [](const RoutineCall& call) {
          const auto [values, vectors] = factor_eigh(call.name, call.in[0], true);
          matmul(vectors * sqrt(maximum(values, 0)), adjoint(vectors), {call.out[0]});
          copyto(call.out[1], values);
        },
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          const auto [values, vectors] = factor_eigh(call.name, call.in[0], true);
          const Tensor roots = sqrt(maximum(values, 0));
          const Tensor inner = matmul(matmul(adjoint(vectors), hermitian_part(*given[0])), vectors);
          return OptionalTensors{
              matmul(matmul(vectors, inner / (roots + roots.mT())), adjoint(vectors)),
              real_part(diagonal_row(inner)).copy()};
        }};

}  // namespace

HermitianRoot hermitian_root(std::string_view name, const Tensor& x) {
  const Stack a = Stack::square(name, x);
  const Tensors found =
      apply_routine(kHermitianRoot, name, {a.matrices},
                    {MatrixSpec::of(a.matrices), {1, rows_of(x), real_dtype(a.matrices.dtype())}});
  return {a.restored(found[0]), a.as_vectors(found[1])};
}

PolarResult polar(const Tensor& a, const std::string& side) {
  const bool is_right = choice_of("polar", "side", side, {"right", "left"}) == 0;
  const Stack stack("polar", a);
  const Tensor& x = stack.matrices;
  const Tensor u = apply_routine(kUnitaryFactor, "polar", {x}, {MatrixSpec::of(x)})[0];
  const Tensor p = hermitian_part(is_right ? matmul(adjoint(u), x) : matmul(x, adjoint(u)));
  return {stack.restored(u), stack.restored(p)};
}

}  // namespace numweft::linalg
