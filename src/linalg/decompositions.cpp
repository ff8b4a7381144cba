// The public functions that rest on orthogonal factors.

#include "core/body_tracer.h"
#include "core/transform.h"
#include "linalg/factors.h"
#include "numweft/autograd.h"

namespace numweft::linalg {
namespace {

Tensor lower_triangles(std::string_view name, const Stack& a, const std::string& uplo) {
  return choice_of(name, "UPLO", uplo, {"L", "U"}) == 0 ? a.matrices : adjoint(a.matrices);
}

/// Appends orthonormal columns to `q` until it is square.
Tensor completed(const Tensor& q) {
  if (rows_of(q) == columns_of(q)) return q;
  return concat({q, columns(factor_qr("svd", q, rows_of(q)).q, columns_of(q))}, 2);
}

bool has_known_value(const Tensor& x) {
  if (Tracer::active() != nullptr) return false;
  return without_tags(x).ndim() == x.ndim();
}

/// Which of the singular values `s` are above the cutoff for the rank.
Tensor is_kept(std::string_view name, const Stack& a, const Tensor& s,
               const std::optional<Operand>& rtol) {
  const Tensor largest = columns(s, 0, 1);
  // The comparisons are negated so that a NaN is kept, and shows in the result.
  if (!rtol)
    return ~(s <=
             largest * (static_cast<double>(std::max(rows_of(a.matrices), columns_of(a.matrices))) *
                        epsilon_of(s)));
  const Tensor* const each = rtol->tensor();
  if (each == nullptr) return ~(s <= largest * *rtol);
  if (!broadcasts_to(each->shape(), a.batch))
    fail<ValueError>("{}: rtol of shape {} does not fit a stack of shape {}", name, each->shape(),
                     a.batch);
  return ~(s <= largest * broadcast_to(*each, a.batch).reshape({count_of(s), 1, 1}));
}

/// Returns the pseudo-inverse that it is given, and attaches a custom derivative. Differentiating
/// through the SVD would give infinities at repeated singular values.
constexpr Routine kPseudoInverse{
    .run = [](const RoutineCall& call) { copyto(call.out[0], call.in[1]); },
    .tangents =
        [](const RoutineCall& call, const OptionalTensors& given) {
          // A wide matrix is transposed, so that no intermediate product is a square of the longer
          // side.
          const bool is_wide = rows_of(call.in[0]) < columns_of(call.in[0]);
          const auto tall = [&](const Tensor& x) { return is_wide ? x.mT() : x; };
          const Tensor a = tall(call.in[0]);
          const Tensor p = tall(call.out[0]);
          const Tensor turned = adjoint(tall(*given[0]));
          const Tensor outside =
              matmul(matmul(p, adjoint(p)), turned - matmul(matmul(turned, a), p));
          const Tensor inner = matmul(turned, adjoint(p));
          return OptionalTensors{
              tall(outside + matmul(inner - matmul(matmul(p, a), inner) - adjoint(inner), p))};
        }};

/// The truncated SVD, without the singular values below the cutoff. No gradient flows through it.
struct Truncated {
  Truncated(const SvdResult& whole, const Tensor& kept)
      : v_over_s(adjoint(stop_gradient(whole.vh)) * where(kept, 1 / stop_gradient(whole.s), 0)),
        uh(adjoint(stop_gradient(whole.u))) {}

  Tensor pseudo_inverse(std::string_view name, const Tensor& a) const {
    return apply_routine(kPseudoInverse, name, {a, matmul(v_over_s, uh)},
                         {MatrixSpec::of(a.mT())})[0];
  }

  Tensor v_over_s;
  Tensor uh;
};

}  // namespace

QrResult qr(const Tensor& x, const std::string& mode) {
  choice_of("qr", "mode", mode, {"reduced", "complete", "r"});
  const Stack a("qr", x);
  const int64_t side = shorter_side(x);
  const bool is_wide = columns_of(x) > side;
  auto [q, r] = factor_qr("qr", columns(a.matrices, 0, side),
                          mode == "complete"        ? rows_of(x)
                          : mode == "r" && !is_wide ? 0
                                                    : side);
  if (is_wide) r = concat({r, matmul(adjoint(q), columns(a.matrices, side))}, 2);
  if (columns_of(q) > side) r = pad(r, {{0, 0}, {0, rows_of(x) - side}, {0, 0}});
  return {mode == "r" ? Tensor() : a.restored(q), a.restored(r)};
}

EigResult eigh(const Tensor& x, const std::string& uplo) {
  const Stack a = Stack::square("eigh", x);
  const EigResult found = factor_eigh("eigh", lower_triangles("eigh", a, uplo), true);
  return {a.as_vectors(found.eigenvalues), a.restored(found.eigenvectors)};
}

Tensor eigvalsh(const Tensor& x, const std::string& uplo) {
  const Stack a = Stack::square("eigvalsh", x);
  return a.as_vectors(
      factor_eigh("eigvalsh", lower_triangles("eigvalsh", a, uplo), false).eigenvalues);
}

SvdResult svd(const Tensor& x, const SvdOptions& options) {
  const Stack a("svd", x);
  const auto [u, s, vh] = factor_svd("svd", a.matrices, true);
  return {a.restored(options.full_matrices ? completed(u) : u), a.as_vectors(s),
          a.restored(options.full_matrices ? completed(vh.mT()).mT() : vh)};
}

Tensor svdvals(const Tensor& x) {
  const Stack a("svdvals", x);
  return a.as_vectors(factor_svd("svdvals", a.matrices, false).s);
}

Tensor pinv(const Tensor& x, const std::optional<Operand>& rtol) {
  const Stack a("pinv", x);
  const SvdResult whole = factor_svd("pinv", stop_gradient(a.matrices), true);
  return a.restored(
      Truncated(whole, is_kept("pinv", a, whole.s, rtol)).pseudo_inverse("pinv", a.matrices));
}

Tensor matrix_rank(const Tensor& x, const std::optional<Operand>& rtol) {
  const Stack a("matrix_rank", x.ndim() == 1 ? expand_dims(x, 0) : x);
  return a.as_numbers(
      is_kept("matrix_rank", a, factor_svd("matrix_rank", stop_gradient(a.matrices), false).s, rtol)
          .sum(2));
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond) {
  require_matrices("lstsq", a);
  const System system("lstsq", a, b, rows_of(a));
  const Tensor& matrices = system.a.matrices;
  const Tensor& right = system.b;
  const SvdResult whole = factor_svd("lstsq", matrices, true);
  const Tensor kept = is_kept(
      "lstsq", system.a, whole.s,
      rcond ? std::optional<Operand>(*rcond < 0 ? epsilon_of(matrices) : *rcond) : std::nullopt);
  const Truncated truncated(whole, kept);
  Tensor x = matmul(truncated.v_over_s, matmul(truncated.uh, stop_gradient(right)));
  if (may_be_transformed({{matrices, right}})) {
    // Applying the factors in turn gives the more accurate value, but no derivative. Adding this
    // term, whose value is zero, supplies that of the pseudo-inverse.
    const Tensor twin = matmul(truncated.pseudo_inverse("lstsq", matrices), right);
    x = x + (twin - stop_gradient(twin));
  }
  const Tensor rank = system.a.as_numbers(kept.sum(2));
  const bool is_deficient =
      a.ndim() == 2 && has_known_value(rank) && rank.item<int64_t>() < columns_of(a);
  const Tensor missed = right - matmul(matrices, x);
  const Tensor squares =
      squeeze(system.unfolded(real_part(missed * conjugated(missed)).sum(1, true)), -2);
  return {system.restored(x),
          rows_of(a) > columns_of(a) && !is_deficient ? squares : columns(squares, 0, 0), rank,
          system.a.as_vectors(whole.s)};
}

}  // namespace numweft::linalg
