// Singular vectors are sought as eigenvectors of AᴴA. Squaring loses the digits of small singular
// values, so they are recomputed by a dense SVD of A times those vectors.

#include <cmath>

#include "numweft/random.h"
#include "sparse/iterative/eigenvalues.h"

namespace numweft::sparse::linalg {
namespace {

dense::SvdResult last_of(const dense::SvdResult& all, int64_t count) {
  const Slice last{-count};
  return {all.u[{ellipsis, last}], all.s[last], all.vh[last]};
}

/// Searches for the right singular vectors of `matrix`. Results are in descending order of value.
class SingularSearch {
 public:
  SingularSearch(const LinearOperator& matrix, const LinearOperator& adjoint, DType dtype,
                 const EigenOptions& options)
      : matrix_(matrix), adjoint_(adjoint), dtype_(dtype), options_(options) {
    const double reach = size_ == 0 ? 0 : number_in(abs(constant("svds", matrix_(probe()))).max());
    if (std::isnormal(reach)) unit_ = std::exp2(std::ilogb(reach));
  }

  dense::SvdResult largest(int64_t k) const { return within(basis(k, "LM", options_.ncv)); }

  dense::SvdResult smallest(int64_t k) const {
    const double norm = estimated_norm();
    const dense::SvdResult space = separated_smallest(k, norm);
    const auto [u, s, vh] = last_of(space, k);
    if (norm == 0 || misfit(u, s, vh) <= allowed_misfit(norm)) return {u, s, vh};
    // A left vector is A v / s, so a tiny s magnifies the error in v. Here the left vectors are
    // repaired.
    const int64_t nulls = count_nonzero(s <= negligible(norm)).item<int64_t>();
    Tensors left;
    for (int64_t i = 0; i < k - nulls; ++i)
      left.push_back(expand_dims(purified(u.T()[i], space.vh, norm), 1));
    if (nulls > 0) {
      EigenOptions afresh = options_;
      afresh.v0.reset();
      const SingularSearch of_adjoint(adjoint_, matrix_, dtype_, afresh);
      left.push_back(conjugated(last_of(of_adjoint.separated_smallest(nulls, norm), nulls).vh.T()));
    }
    const Tensor mended = dense::polar(concat(left, 1)).u;
    if (const double error = misfit(mended, s, vh); !(error <= 100 * allowed_misfit(norm))) {
      fail<dense::LinAlgError>(
          "svds: a residual is {:.1e} of the norm; use linalg.svd on the dense matrix",
          error / norm);
    }
    return {mended, s, vh};
  }

 private:
  Tensor probe() const {
    return converted(
        random::Generator(0, matrix_.device()).standard_normal({size_}, {real_dtype(dtype_)}),
        dtype_);
  }
  Tensor squared(const Tensor& x) const { return adjoint_(matrix_(x) / unit_) / unit_; }
  double negligible(double norm) const { return std::pow(epsilon_, 0.75) * norm; }

  double allowed_misfit(double norm) const {
    return std::max(negligible(norm), options_.tol * norm);
  }
  double misfit(const Tensor& u, const Tensor& s, const Tensor& vh) const {
    return number_in(dense::vector_norm(adjoint_(u) - conjugated(vh.T()) * s, {0}).max());
  }

  /// Removes from `u` its components along the left singular vectors whose right vectors lie
  /// outside the span of the rows of `vh`. Their singular values are not tiny, so CG on the normal
  /// equations can find the components.
  Tensor purified(const Tensor& u, const Tensor& vh, double norm) const {
    const Tensor known = conjugated(vh);
    const auto outside = [&](Tensor x) {
      project_out(known, x, x);
      return x;
    };
    // The operator is the identity on the span of `vh`, which keeps it positive definite.
    const auto product = [&](const Tensor& x) {
      const Tensor rest = outside(x);
      return outside(squared(rest)) + (x - rest);
    };
    const Solution parts =
        cg({{size_, size_}, product, {.dtype = dtype_, .device = u.device()}},
           outside(adjoint_(u) / unit_), {.rtol = 0, .atol = epsilon_ * norm / unit_});
    const Tensor pure = u - matrix_(outside(parts.x)) / unit_;
    return pure / norm_of(pure);
  }

  /// Estimates the 2-norm by a few steps of the power method.
  double estimated_norm() const {
    Tensor x = probe();
    for (int step = 0; step < 8 && size_ > 0; ++step) x = squared(x / norm_of(x));
    const double square = number_in(norm_of(x));
    return square > 0 ? std::sqrt(square) * unit_ : 0;
  }

  Tensor basis(int64_t k, const char* which, std::optional<int64_t> ncv) const {
    const LinearOperator gram({size_, size_}, [&](const Tensor& x) { return squared(x); },
                              {.dtype = dtype_, .device = matrix_.device()});
    EigenOptions options = options_;
    options.which = which;
    options.ncv = ncv;
    options.tol = options_.tol * std::abs(options_.tol);
    return gram_eigenvectors(gram, k, options);
  }

  dense::SvdResult within(const Tensor& basis) const {
    const auto [left, values, mix] = dense::svd(matrix_(basis), {false});
    return {left, values, numweft::matmul(mix, conjugated(basis.T()))};
  }

  /// Whether the singular value `value` is accurate, given a subspace with all the vectors up to
  /// that of `edge`. Rounding mixes in each vector beyond, by ε over the gap between the squared
  /// values, relative to the norm.
  bool is_settled(double value, double edge, double norm) const {
    if (value <= negligible(norm)) return true;
    const double square = std::pow(value / norm, 2);
    const double excess =
        epsilon_ * epsilon_ / std::max(std::pow(edge / norm, 2) - square, epsilon_);
    const double error = value - norm * std::sqrt(std::max(square - excess, 0.0));
    return error <= std::max(negligible(norm), std::max(std::sqrt(epsilon_), options_.tol) * value);
  }

  /// The smallest `k` or more singular triplets. AᴴA cannot tell tiny values apart, so the subspace
  /// is widened until it holds the whole cluster.
  dense::SvdResult separated_smallest(int64_t k, double norm) const {
    const int64_t most = 4 * k + 256;
    for (int64_t count = k;; count = std::min({2 * count + 2, most, size_})) {
      // Clustered values converge only in a large Krylov space.
      const std::optional<int64_t> ncv =
          count == k ? options_.ncv : std::max(options_.ncv.value_or(0), 2 * count + 40);
      const auto [u, s, vh] = within(basis(count, "SA", ncv));
      const std::vector<double> values = s.to_device(Device()).to_vector<double>();
      const auto is_right = [&](double value) { return is_settled(value, values[0], norm); };
      if (count == size_ || std::all_of(values.end() - k, values.end(), is_right))
        return {u, s, vh};
      if (count == most) {
        fail<dense::LinAlgError>(
            "svds: {} singular values are at most {:.1e} of the largest, too many to tell apart in "
            "{}; use linalg.svd on the dense matrix{}",
            count, values[0] / norm, dtype_,
            real_dtype(dtype_) == float32 ? ", or double precision" : "");
      }
    }
  }

  const LinearOperator& matrix_;
  const LinearOperator& adjoint_;
  DType dtype_;
  const EigenOptions& options_;
  int64_t size_ = matrix_.shape()[1];
  double epsilon_ = finfo(dtype_).eps;
  /// The matrix is divided by this power of two, so that AᴴA neither overflows nor underflows.
  double unit_ = 1;
};

}  // namespace

dense::SvdResult svds(const LinearOperator& a, int64_t k, const EigenOptions& options) {
  if (options.M || options.sigma) fail<ValueError>("svds: takes no M or sigma");
  const bool wants_largest = choice_of("svds", "which", options.which, {"LM", "SM"}) == 0;
  const DType dtype = float_for(a.dtype());
  const bool is_wide = a.shape()[0] < a.shape()[1];
  const LinearOperator tall = prepared("svds", is_wide ? a.adjoint() : a, dtype);
  const LinearOperator wide = prepared("svds", is_wide ? a : a.adjoint(), dtype);
  const SingularSearch search(tall, wide, dtype, options);
  const auto [left, values, right] = wants_largest ? search.largest(k) : search.smallest(k);
  const Tensor u = flip(left, 1);
  const Tensor vh = flip(right, 0);
  return is_wide ? dense::SvdResult{conjugated(vh.T()), flip(values), conjugated(u.T())}
                 : dense::SvdResult{u, flip(values), vh};
}

}  // namespace numweft::sparse::linalg
