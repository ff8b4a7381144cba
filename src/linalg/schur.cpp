// Schur forms, and eigenvalues of any matrix.

#include "linalg/schur.h"

#include "core/recording.h"
#include "core/transform.h"
#include "linalg/factors.h"

namespace numweft::linalg {
namespace {

Tensor padded_copy(const Tensor& x, DType dtype) {
  return row_major(converted(x.to_device(Device()), dtype));
}

Tensor host_identity(const Tensor& like) {
  return padded_copy(identity(like, rows_of(like)), like.dtype());
}

/// A stack of `host::Pencil`s, held as tensors.
struct Pencils {
  Tensor a;
  std::optional<Tensor> b{};
  std::optional<Tensor> q_transposed{};
  std::optional<Tensor> z_transposed{};

  template <class T>
  bool reduce_item(int64_t item) const {
    if (!b && rows_of(a) > kSmallSchurSide) {
      const auto one = [&](const Tensor& x) { return view_range(x, 0, item, item + 1); };
      return multishift_qr(one(a), z_transposed ? std::optional(one(*z_transposed)) : std::nullopt);
    }
    const auto at = [&](const std::optional<Tensor>& x) {
      return x ? matrix_at<T>(*x, item) : host::Matrix<T>();
    };
    return host::reduce_to_schur_form(
        host::Pencil<T>{at(a), at(b), at(q_transposed), at(z_transposed)});
  }

  void reduce(std::string_view name) const {
    if (a.size() == 0) return;
    const Tensor unit = unit_of(a);
    const Tensor unit_of_b = b ? unit_of(*b) : unit;
    a /= unit;
    if (b) *b /= unit_of_b;
    for (int64_t item = 0; item < count_of(a); ++item) {
      if (!(is_complex(a.dtype()) ? reduce_item<host::Complex>(item) : reduce_item<double>(item))) {
        fail<LinAlgError>("{}: the iteration did not converge for {}", name,
                          describe_item(item, count_of(a)));
      }
    }
    a *= unit;
    if (b) *b *= unit_of_b;
  }
};

/// Without `wants_z`, only the diagonal blocks of T are valid.
SchurResult host_schur(std::string_view name, const Tensor& a, bool wants_z) {
  const Pencils pencils{.a = a,
                        .z_transposed = wants_z ? std::optional(host_identity(a)) : std::nullopt};
  pencils.reduce(name);
  return {a, wants_z ? pencils.z_transposed->mT() : Tensor()};
}

SchurResult made_triangular(const SchurResult& real, bool has_z) {
  const SchurResult result{padded_copy(real.t, complex128),
                           has_z ? padded_copy(real.z.mT(), complex128).mT() : Tensor()};
  for (int64_t item = 0; item < count_of(result.t); ++item) {
    host::split_blocks(matrix_at(result.t, item),
                       has_z ? matrix_at(result.z.mT(), item) : host::Matrix<host::Complex>());
  }
  return result;
}

Tensor triangular_eigenvectors(const Tensor& t) {
  constexpr int64_t kBlock = 24;
  const Tensor as_rows = zeros(t.shape(), same_kind(t));
  for (int64_t end = rows_of(t); end > 0; end -= kBlock) {
    const int64_t first = std::max<int64_t>(end - kBlock, 0);
    const Tensor later = rows(as_rows, end);
    if (later.size() > 0) {
      matmul(columns(later, end), columns(rows(t, first, end), end).mT(),
             {columns(later, first, end)});
    }
    for (int64_t item = 0; item < count_of(t); ++item)
      host::eigenvectors(matrix_at(t, item), matrix_at(as_rows, item), first, end);
  }
  return as_rows.mT();
}

void run_eig(const RoutineCall& call) {
  const bool wants_vectors = call.out.size() > 1;
  const bool is_real = !is_complex(call.in[0].dtype());
  const Tensor a = on_host(call.name, call.in[0], false);
  const Tensor unit = unit_of(a);
  a /= unit;
  const Tensor scales = empty({count_of(a), rows_of(a), 1}, {float64, Device()});
  for (int64_t item = 0; item < count_of(a); ++item) {
    double* const own = matrix_at<double>(scales, item).data;
    is_real ? host::balance(matrix_at<double>(a, item), own)
            : host::balance(matrix_at(a, item), own);
  }
  const auto [t, z] = made_triangular(host_schur(call.name, a, wants_vectors), wants_vectors);
  copyto(call.out[0], from_host(diagonal_row(t) * unit, call.in[0]));
  if (!wants_vectors) return;
  Tensor v = matmul(z, triangular_eigenvectors(t)) * scales;
  // Each eigenvector is scaled so that its largest element is real, as in LAPACK. For a real
  // eigenvalue of a real matrix, the whole vector is then real.
  v = v / take_along_axis(v, argmax(abs(v), {1, true}), 1);
  if (is_real) v = where(imag(diagonal_row(t)) == 0, real(v), v);
  copyto(call.out[1], from_host(v / vector_norm(v, {1, true}), call.in[0]));
}

Tensors factor_eig(std::string_view name, const Tensor& a, bool wants_vectors);

OptionalTensors eig_tangents(const RoutineCall& call, const OptionalTensors& given) {
  const Tensor v = call.out.size() > 1 ? call.out[1] : factor_eig(call.name, call.in[0], true)[1];
  const Tensor inner = solve(v, matmul(*given[0], v));
  OptionalTensors found{diagonal_row(inner).copy()};
  if (call.out.size() == 1) return found;
  // A multiple of each eigenvector is subtracted from its tangent, to preserve the normalisation:
  // unit length, and a real largest element.
  const Tensor turned = matmul(v, inner * inverse_gaps(call.out[0]));
  const Tensor largest = argmax(abs(v), {1, true});
  const Tensor twist = imag(take_along_axis(turned, largest, 1) / take_along_axis(v, largest, 1));
  found.emplace_back(turned -
                     v * (real(conj(v) * turned).sum(1, true) + twist * host::Complex(0, 1)));
  return found;
}

constexpr Routine kEig{.run = run_eig, .tangents = eig_tangents};

Tensors factor_eig(std::string_view name, const Tensor& a, bool wants_vectors) {
  require_eager(name);
  const DType dtype = complex_dtype(a.dtype());
  std::vector<MatrixSpec> specs{{1, rows_of(a), dtype}, {rows_of(a), rows_of(a), dtype}};
  specs.resize(wants_vectors ? 2 : 1);
  return apply_routine(kEig, name, {a}, specs);
}

bool is_complex_output(std::string_view name, const std::string& output) {
  return choice_of(name, "output", output, {"real", "complex"}) == 1;
}

Stack second_stack(std::string_view name, const Tensor& first, const Tensor& second) {
  if (first.shape() != second.shape() || first.device() != second.device()) {
    fail<ValueError>("{}: takes two arrays of one shape on one device, not {} on {} and {} on {}",
                     name, first.shape(), first.device(), second.shape(), second.device());
  }
  return constant_stack(name, second);
}

}  // namespace

void require_eager(std::string_view name) {
  if (Tracer::active() != nullptr)
    fail<ValueError>("{}: iterates on the host, so compile and capture cannot record it", name);
}

Tensor on_host(std::string_view name, const Tensor& x, bool as_complex) {
  const Tensor copy = padded_copy(x, as_complex || is_complex(x.dtype()) ? complex128 : float64);
  const Tensor is_faulty = ~all(isfinite(copy), {{1, 2}});
  if (any(is_faulty).item<bool>())
    fail<LinAlgError>("{}: {} holds NaN or infinity", name,
                      describe_item(argmax(is_faulty).item<int64_t>(), count_of(x)));
  return copy;
}

Tensor from_host(const Tensor& x, const Tensor& like) {
  return x.astype(is_complex(x.dtype()) ? complex_dtype(like.dtype()) : real_dtype(like.dtype()))
      .to_device(like.device());
}

Stack constant_stack(std::string_view name, const Tensor& x) {
  require_eager(name);
  return Stack::square(name, without_transforms(name, x));
}

SchurResult triangular_schur(std::string_view name, const Tensor& a) {
  return made_triangular(host_schur(name, on_host(name, a, false), true), true);
}

EigResult eig(const Tensor& x) {
  const Stack a = Stack::square("eig", x);
  const Tensors found = factor_eig("eig", a.matrices, true);
  return {a.as_vectors(found[0]), a.restored(found[1])};
}

Tensor eigvals(const Tensor& x) {
  const Stack a = Stack::square("eigvals", x);
  return a.as_vectors(factor_eig("eigvals", a.matrices, false)[0]);
}

SchurResult schur(const Tensor& a, const std::string& output) {
  const Stack stack = constant_stack("schur", a);
  const Tensor& x = stack.matrices;
  const auto [t, z] = is_complex_output("schur", output)
                          ? triangular_schur("schur", x)
                          : host_schur("schur", on_host("schur", x, false), true);
  return {stack.restored(from_host(t, x)), stack.restored(from_host(z, x))};
}

SchurResult rsf2csf(const Tensor& t, const Tensor& z) {
  const Stack stack = constant_stack("rsf2csf", t);
  const Tensor& x = stack.matrices;
  const SchurResult given{on_host("rsf2csf", x, false),
                          on_host("rsf2csf", second_stack("rsf2csf", t, z).matrices, false)};
  const Tensor is_block = diagonal_row(rows(given.t, 1)) != 0;
  if ((any(tril(given.t, -2)) |
       any(is_block & pad(columns(is_block, 1),
                          {{0, 0}, {0, 0}, {0, std::min<int64_t>(columns_of(is_block), 1)}})))
          .item<bool>()) {
    fail<ValueError>(
        "rsf2csf: T is no Schur form: below its diagonal it has more than blocks of 2 by 2");
  }
  const SchurResult result = made_triangular(given, true);
  return {stack.restored(from_host(result.t, x)), stack.restored(from_host(result.z, x))};
}

QzResult qz(const Tensor& a, const Tensor& b, const std::string& output) {
  const Stack stack = constant_stack("qz", a);
  const Tensor other = second_stack("qz", a, b).matrices;
  const Tensor like =
      empty({0}, {promote("qz", stack.matrices.dtype(), other.dtype()), a.device()});
  const bool as_complex = is_complex_output("qz", output) || is_complex(like.dtype());
  const auto [q, r] = qr(on_host("qz", other, as_complex));
  const Tensor turned = matmul(adjoint(q), on_host("qz", stack.matrices, as_complex));
  const Pencils pencils{padded_copy(turned, q.dtype()), padded_copy(r, q.dtype()),
                        padded_copy(q.mT(), q.dtype()), host_identity(q)};
  pencils.reduce("qz");
  const auto finished = [&](const Tensor& x) { return stack.restored(from_host(x, like)); };
  return {finished(pencils.a), finished(*pencils.b), finished(pencils.q_transposed->mT()),
          finished(pencils.z_transposed->mT())};
}

}  // namespace numweft::linalg
