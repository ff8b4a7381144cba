// LU factors, whole and incomplete.

#include "sparse/direct/factors.h"
#include "sparse/implicit.h"

namespace numweft::sparse::linalg {

struct LuParts {
  Triangle lower;
  Triangle upper;
  Tensor perm_r;
  Tensor perm_c;
  /// The inverses of `perm_r` and `perm_c`.
  Tensor row_order;
  Tensor column_order;
  bool is_permuted;
  std::function<SparseLU(const Array&)> refactor;
  /// What was factored, if its values are being differentiated.
  std::optional<Array> matrix{};
};

namespace {

SparseLU assembled(const Array& a, Triangle lower, Triangle upper, const host::Indices& rows,
                   const host::Indices& columns, std::function<SparseLU(const Array&)> refactor,
                   const std::optional<Array>& matrix = {}) {
  return SparseLU(std::make_shared<LuParts>(
      std::move(lower), std::move(upper), beside(a, host::inverse_order(rows)),
      beside(a, host::inverse_order(columns)), beside(a, rows), beside(a, columns),
      !std::ranges::is_sorted(rows) || !std::ranges::is_sorted(columns), std::move(refactor),
      matrix));
}

template <class T>
SparseLU assembled(std::string_view name, const Array& a, const host::Lu<T>& lu,
                   const host::Indices& columns, std::function<SparseLU(const Array&)> refactor,
                   const std::optional<Array>& matrix = {}) {
  return assembled(a, triangle_like(name, a, lu.lower, std::vector<T>(lu.diagonal.size(), 1), true),
                   triangle_like(name, a, lu.upper, lu.diagonal, false), lu.row_order, columns,
                   std::move(refactor), matrix);
}

host::Pivoting analyse(std::string_view name, const Array& a, const SpluOptions& options) {
  const double threshold = options.diag_pivot_thresh.value_or(0.1);
  if (!(threshold >= 0 && threshold <= 1))
    fail<ValueError>("{}: diag_pivot_thresh is {}, but must be from 0 to 1", name, threshold);
  const std::string spec = options.permc_spec.value_or("COLAMD");
  choice_of(name, "permc_spec", spec, {"MMD_AT_PLUS_A", "COLAMD", "MMD_ATA", "NATURAL"});
  return on_host(name, a, [&](const auto& rows) {
    const auto columns = rows.transposed();
    const std::optional<host::Indices> matched = host::maximum_transversal(columns);
    if (!matched)
      fail<dense::LinAlgError>("{}: the matrix is singular, whatever the values of its entries",
                               name);
    // The symmetric ordering assumes diagonal pivots, so nearly all of them must pass the
    // threshold.
    const auto has_usable_diagonal = [&] {
      int64_t weak = 0;
      for (int32_t j = 0; j < columns.count(); ++j) {
        double largest = 0;
        double own = 0;
        for (int64_t at = columns.begin(j); at < columns.end(j); ++at) {
          largest = std::max(largest, std::abs(columns.values[at]));
          if (columns.indices[at] == (*matched)[j]) own = std::abs(columns.values[at]);
        }
        weak += own < threshold * largest ? 1 : 0;
      }
      return weak <= columns.count() / 100;
    };
    const bool is_symmetric =
        options.permc_spec ? spec == "MMD_AT_PLUS_A"
                           : host::symmetry_of(columns, *matched) > 0.5 && has_usable_diagonal();
    return host::Pivoting{is_symmetric        ? host::symmetric_order(columns, *matched)
                          : spec == "NATURAL" ? host::natural_order(columns.count())
                                              : host::column_order(columns),
                          *matched, threshold};
  });
}

SparseLU factored(std::string_view name, const Array& a,
                  const std::shared_ptr<const host::Pivoting>& pivoting,
                  const std::optional<Array>& matrix) {
  return on_host(name, a, [&](const auto& rows) {
    return assembled(
        name, a, host::factor_lu(name, rows.transposed(), *pivoting), pivoting->column_order,
        [pivoting](const Array& other) {
          return factored("refactor", constant("refactor", detached(other)), pivoting,
                          copy_if_followed(other));
        },
        matrix);
  });
}

Tensor substitute(const LuParts& lu, const Tensor& b, bool is_adjoint) {
  constexpr std::string_view kName = "solve";
  const auto in = [&](const Tensor& order, const Tensor& x) {
    return lu.is_permuted ? gather_vector(x, order) : x;
  };
  if (!is_adjoint)
    return in(lu.perm_c, lu.upper.solve(kName, lu.lower.solve(kName, in(lu.row_order, b))));
  return in(lu.perm_r, lu.lower.adjoint().solve(
                           kName, lu.upper.adjoint().solve(kName, in(lu.column_order, b))));
}

/// The factors have no derivatives of their own.
void require_constant_factors(std::string_view name, const LuParts& lu) {
  require_readable(name, lu.perm_r, "take it outside, or use solve");
  if (lu.matrix) constant(name, lu.matrix->data());
}

}  // namespace

SparseLU analysed_and_factored(std::string_view name, const Array& given,
                               const SpluOptions& options) {
  require_square(name, given.shape());
  const Array a = constant(name, detached(given));
  return factored(name, a, std::make_shared<host::Pivoting>(analyse(name, a, options)),
                  copy_if_followed(given));
}

Dims SparseLU::shape() const { return {parts_->perm_r.size(), parts_->perm_r.size()}; }
int64_t SparseLU::nnz() const { return parts_->lower.nnz() + parts_->upper.nnz(); }
Array SparseLU::L() const {
  require_constant_factors("SparseLU.L", *parts_);
  return parts_->lower.matrix().tocsc();
}
Array SparseLU::U() const {
  require_constant_factors("SparseLU.U", *parts_);
  return parts_->upper.matrix().tocsc();
}
Tensor SparseLU::perm_r() const { return parts_->perm_r.copy(); }
Tensor SparseLU::perm_c() const { return parts_->perm_c.copy(); }

Tensor SparseLU::solve(const Tensor& b, const std::string& trans) const {
  constexpr std::string_view kName = "solve";
  choice_of(kName, "trans", trans, {"N", "T", "H"});
  if (trans == "T") return conjugated(solve(conjugated(b), "H"));
  as_columns(kName, b, shape()[0]);
  require_device(kName, parts_->perm_r.device(), b.device());
  const auto solver = [parts = parts_](const Tensor& right, bool is_adjoint) {
    return substitute(*parts, right, is_adjoint);
  };
  return solve_implicitly(solver, parts_->matrix, b, trans == "H");
}

SparseLU SparseLU::refactor(const Array& a) const {
  require_shape(a, shape());
  return parts_->refactor(a);
}

SparseLU::operator LinearOperator() const {
  const Product forward = [lu = *this](const Tensor& b) { return lu.solve(b); };
  const Product backward = [lu = *this](const Tensor& b) { return lu.solve(b, "H"); };
  return {shape(),
          forward,
          {backward, forward, backward, parts_->upper.dtype(), parts_->perm_r.device(), true}};
}

SparseLU splu(const Array& a, const SpluOptions& options) {
  return analysed_and_factored("splu", a, options);
}

Tensor spsolve(const Array& a, const Tensor& b, const SpluOptions& options) {
  constexpr std::string_view kName = "spsolve";
  as_columns(kName, b, a.shape()[0]);
  require_device(kName, a.device(), b.device());
  const DType dtype = float_for(promote(kName, compute_dtype(a.dtype()), compute_dtype(b.dtype())));
  const Array matrix =
      a.with_data(converted(a.data(), is_complex(a.dtype()) ? dtype : real_dtype(dtype)));
  const std::optional<Array> kept =
      is_followed(matrix, b) ? std::optional(matrix.copy()) : std::nullopt;
  const Array fixed = detached(kept.value_or(matrix));
  const auto solver = [fixed, lu = analysed_and_factored(kName, fixed, options)](
                          const Tensor& right, bool is_adjoint) {
    const char* const trans = is_adjoint ? "H" : "N";
    // One step of iterative refinement recovers the accuracy that threshold pivoting gives up.
    const Tensor x = lu.solve(right, trans);
    return x + lu.solve(right - matmul(is_adjoint ? fixed.T().conj() : fixed, x), trans);
  };
  return solve_implicitly(solver, is_followed(matrix.data()) ? kept : std::nullopt,
                          converted(b, dtype));
}

SparseLU spilu(const Array& a, const SpiluOptions& options) {
  constexpr std::string_view kName = "spilu";
  require_square(kName, a.shape());
  if (!(options.drop_tol.value_or(0) >= 0) || !(options.fill_factor.value_or(1) >= 1) ||
      options.level.value_or(0) < 0)
    fail<ValueError>("spilu: drop_tol and level must be 0 or more, and fill_factor 1 or more");
  const bool goes_by_size = options.drop_tol || options.fill_factor;
  const host::Dropping dropping = goes_by_size ? host::Dropping{options.level.value_or(INT32_MAX),
                                                                options.drop_tol.value_or(1e-4),
                                                                options.fill_factor.value_or(10)}
                                               : host::Dropping{options.level.value_or(0)};
  const Array matrix = constant(kName, a);
  return on_host(kName, matrix, [&](const auto& rows) {
    const auto lu = host::factor_incompletely(kName, rows, dropping);
    return assembled(kName, matrix, lu, lu.row_order,
                     [options](const Array& other) { return spilu(other, options); });
  });
}

SparseLU ichol(const Array& a) {
  constexpr std::string_view kName = "ichol";
  require_square(kName, a.shape());
  const Array given = constant(kName, a);
  const Array matrix =
      filtered(given, given.col() <= given.row()) + strict_triangle(given, true).T().conj();
  return on_host(kName, matrix, [&](const auto& rows) {
    auto [lower, diagonal, upper, order] = host::factor_incompletely(kName, rows, {0});
    for (size_t i = 0; i < diagonal.size(); ++i) {
      if (std::real(diagonal[i]) <= 0) {
        fail<dense::LinAlgError>(
            "ichol: the pivot of row {} is not positive; the matrix is indefinite, or needs a "
            "larger diagonal",
            i);
      }
      diagonal[i] = std::sqrt(std::real(diagonal[i]));
    }
    for (size_t at = 0; at < lower.values.size(); ++at)
      lower.values[at] *= diagonal[lower.indices[at]];
    const Triangle factor = triangle_like(kName, matrix, lower, diagonal, true);
    return assembled(matrix, factor, factor.adjoint(), order, order, ichol);
  });
}

}  // namespace numweft::sparse::linalg
