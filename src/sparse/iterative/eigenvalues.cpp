// Arnoldi's method with Stewart's Krylov-Schur restarts (2001), which for a Hermitian matrix is
// Lanczos's with thick restarts. The vectors stay on the device.

#include "sparse/iterative/eigenvalues.h"

#include <cmath>

#include "numweft/random.h"
#include "numweft/sorting.h"
#include "sparse/iterative/ritz.h"

namespace numweft::sparse::linalg {
namespace {

using Complex = std::complex<double>;

/// The relative error that is tolerated in a product through an inverse, whose accuracy depends on
/// its condition number.
constexpr double kRough = 1e-3;

/// A standard eigenproblem. With a `weight`, `is_hermitian` refers to the inner product that it
/// defines.
struct Problem {
  std::string_view name;
  Product product;
  std::optional<LinearOperator> weight;
  int64_t size;
  DType dtype;
  Device device;
  bool is_hermitian;
  bool has_inverse;
};

class KrylovSchur {
 public:
  /// The search is deflated: it stays orthogonal to the rows of `known`. `scale` is a lower bound
  /// on the operator's norm.
  KrylovSchur(const Problem& problem, int64_t k, const EigenOptions& options,
              const std::optional<Tensor>& known = {}, double scale = 0)
      : problem_(problem),
        k_(k),
        options_(options),
        known_(known),
        dimension_(problem.size - (known ? known->shape()[0] : 0)),
        most_(std::min(std::max(options.ncv.value_or(std::max<int64_t>(2 * k + 1, 20)), k + 6),
                       dimension_)),
        scale_(scale) {}

  /// The eigenvalues, on the host, and the eigenvectors as columns.
  dense::EigResult solve() {
    start_at(0, options_.v0 && !known_ ? first_vector(*options_.v0) : noise());
    const int64_t restarts = options_.maxiter.value_or(10 * problem_.size);
    for (int64_t restart = 1;; ++restart) {
      const double last_length = fill();
      const RitzValues ritz(square(), problem_.is_hermitian, preference_);
      for (const Complex value : ritz.values()) scale_ = std::max(scale_, std::abs(value));
      const auto error = [&](int64_t i) { return last_length * ritz.tail(i); };
      int64_t found = 0;
      while (found < k_ && error(found) <= tolerance(ritz.values()[found])) ++found;

      if (most_ == dimension_) return results(ritz);
      if (found == k_ && has_changed(ritz) && restart < restarts) {
        // A Krylov space holds only one eigenvector of a repeated eigenvalue. So the converged
        // vectors are locked, and accepted only when a new random start finds nothing better.
        locked_merits_ = merits(ritz);
        locked_ = shrink(ritz, k_, 0);
        start_at(locked_, noise());
        continue;
      }
      if (found == k_ && (restart >= restarts || is_next_worse(ritz, last_length)))
        return results(ritz);
      if (restart >= restarts) {
        fail<dense::LinAlgError>(
            "{}: {} of {} have converged after {} restarts; raise maxiter or ncv", problem_.name,
            found, k_, restarts);
      }
      const Tensor next = basis_[most_].copy();
      copyto(basis_[shrink(ritz, (std::max(k_, locked_) + most_) / 2, last_length)], next);
    }
  }

 private:
  Tensor noise() {
    const Tensor x = random_.standard_normal({problem_.size}, {real_dtype(problem_.dtype)});
    return converted(x, problem_.dtype);
  }
  Tensor weighted(const Tensor& x) const {
    return problem_.weight ? converted((*problem_.weight)(x), problem_.dtype) : x;
  }
  Tensor length_of(const Tensor& x) const {
    return problem_.weight ? sqrt(real_dot(x, weighted(x))) : norm_of(x);
  }
  Tensor image_of(const Tensor& x) const {
    const Tensor y = constant(problem_.name, problem_.product(x));
    if (is_complex(y.dtype()) && !is_complex(x.dtype()))
      fail<TypeError>("{}: a real operator gave {}; state its dtype", problem_.name, y.dtype());
    return without_known(converted(y, problem_.dtype));
  }
  Tensor without_known(Tensor x) const {
    for (int pass = 0; pass < 2 && known_; ++pass) project_out(*known_, x, weighted(x));
    return x;
  }
  Tensor square() const { return view_range(projection_, 0, 0, most_); }
  double tolerance(Complex value) const {
    return std::max(options_.tol * std::abs(value), epsilon_ * scale_);
  }

  Tensor first_vector(const Tensor& v0) const {
    if (v0.shape() != Dims{problem_.size})
      fail<ValueError>("{}: v0 has shape {}, not ({},)", problem_.name, v0.shape(), problem_.size);
    require_device(problem_.name, problem_.device, v0.device());
    if (!any(v0 != 0).item<bool>()) fail<ValueError>("{}: v0 is zero", problem_.name);
    return converted(constant(problem_.name, v0), problem_.dtype);
  }

  void start_at(int64_t j, Tensor w) {
    w = without_known(w);
    for (int pass = 0; pass < 2 && j > 0; ++pass) project_out(basis_[Slice{0, j}], w, weighted(w));
    divide(w, length_of(w), {basis_[j]});
  }

  /// Runs Arnoldi steps from `first` on, without waiting for the device between them. Returns the
  /// first step that broke down by reaching an invariant subspace, or else `most_`.
  int64_t extend(int64_t first) {
    const Tensor columns = zeros({most_ - first, most_ + 1}, same_kind(basis_));
    Tensors rough_lengths;
    for (int64_t j = first; j < most_; ++j) {
      allow_interruption();
      const Tensor earlier = basis_[Slice{0, j + 1}];
      Tensor w = image_of(basis_[j]);
      const Tensor parts = project_out(earlier, w, weighted(w));
      rough_lengths.push_back(length_of(w));
      add(parts, project_out(earlier, w, weighted(w)), {columns[{j - first, Slice{0, j + 1}}]});
      w = without_known(w);
      const Tensor length = length_of(w);
      copyto(columns[{j - first, j + 1}], length);
      divide(w, length, {basis_[j + 1]});
    }
    const Tensor found = converted(columns.to_device(Device()), projection_.dtype());
    copyto(view_range(projection_, 1, first, most_), found.T());
    const Tensor lengths = abs(dense::diagonal(found, first + 1));
    const Tensor is_closed = lengths <= maximum(stack(rough_lengths).to_device(Device()) / 4,
                                                epsilon_ * dense::vector_norm(found, {1}));
    return any(is_closed).item<bool>() ? first + argmax(is_closed).item<int64_t>() : most_;
  }

  /// Extends the basis to `most_` vectors, and returns the norm of the Arnoldi residual.
  double fill() {
    for (int64_t j = kept_; j < most_ && (j = extend(j)) < most_;) {
      copyto(projection_[{j + 1, j}], 0);
      if (++j < dimension_) start_at(j, noise());
    }
    if (most_ == dimension_) copyto(projection_[{-1, -1}], 0);
    if (!all(isfinite(projection_)).item<bool>()) {
      fail<dense::LinAlgError>("{}: a product has an infinity or NaN{}", problem_.name,
                               problem_.weight ? ", or M is not positive definite" : "");
    }
    const double skew = number_in(norm_of(square() - conjugated(square().T())));
    // A deflated operator may be all rounding noise, so only the first search checks symmetry.
    if (problem_.is_hermitian && !known_ && skew > kRough * number_in(norm_of(square())))
      fail<dense::LinAlgError>("{}: the matrix is not Hermitian", problem_.name);
    return abs(projection_[{-1, -1}]).item<double>();
  }

  Tensor on_device(const Tensor& x, DType dtype) const {
    return converted(x, dtype).to_device(problem_.device);
  }
  Tensor mixed_basis(const Tensor& q) const {
    return numweft::matmul(on_device(q.T(), problem_.dtype), basis_[Slice{0, most_}]);
  }
  Tensor projected_on(const Tensor& q) const {
    return numweft::matmul(conjugated(q.T()), numweft::matmul(square(), q));
  }

  /// Restarts with about the `count` best Ritz vectors, and returns how many it kept.
  int64_t shrink(const RitzValues& ritz, int64_t count, double last_length) {
    Tensor q = ritz.span_of(count);
    while (q.shape()[1] >= most_) q = ritz.span_of(--count);
    kept_ = q.shape()[1];
    const Tensor small = projected_on(q);
    copyto(basis_[Slice{0, kept_}], mixed_basis(q));
    copyto(projection_, 0);
    copyto(projection_[{Slice{0, kept_}, Slice{0, kept_}}], small);
    copyto(projection_[{kept_, Slice{0, kept_}}], last_length * q[-1]);
    return kept_;
  }

  std::vector<double> merits(const RitzValues& ritz) const {
    std::vector<double> all;
    for (const Complex value : ritz.values())
      all.push_back(preference_.merit(value, !is_complex(problem_.dtype)));
    return all;
  }

  bool has_changed(const RitzValues& ritz) const {
    if (locked_merits_.empty()) return true;
    const std::vector<double> now = merits(ritz);
    for (int64_t i = 0; i < k_; ++i) {
      if (std::abs(now[i] - locked_merits_[i]) > 100 * tolerance(ritz.values()[i])) return true;
    }
    return false;
  }

  /// Whether the best unlocked Ritz value has converged well enough to show that no wanted
  /// eigenvalue was missed.
  bool is_next_worse(const RitzValues& ritz, double last_length) const {
    const std::vector<double> all = merits(ritz);
    const int64_t ends = preference_.wants_both_ends() ? 2 : 1;
    for (int64_t i = locked_; i < std::min(locked_ + ends, most_); ++i) {
      const double gap = std::abs(all[i] - all[std::max<int64_t>(ends == 2 ? i - 2 : k_ - 1, 0)]);
      if (last_length * ritz.tail(i) > std::max(gap / 100, tolerance(ritz.values()[i])))
        return false;
    }
    return true;
  }

  dense::EigResult results(const RitzValues& ritz) const {
    const Tensor q = ritz.span_of(k_);
    const Tensor rows = mixed_basis(q);
    Tensor small = projected_on(q);
    if (problem_.is_hermitian) {
      const Tensor all = asarray(ritz.values(), {.device = Device()});
      small = diag(real(all[Slice{0, k_}]));
    }
    // The convergence estimates assume an exact Arnoldi relation, so the true residuals are checked
    // too.
    const Tensor expected = numweft::matmul(on_device(small.T(), problem_.dtype), rows);
    Tensors errors;
    for (int64_t i = 0; i < rows.shape()[0]; ++i)
      errors.push_back(length_of(image_of(rows[i]) - expected[i]));
    const double error = number_in(stack(errors).max());
    if (!known_ && !(error <= std::max(100 * options_.tol,
                                       problem_.has_inverse ? kRough : std::sqrt(epsilon_)) *
                                  scale_)) {
      fail<dense::LinAlgError>("{}: a residual is {:.1e} of the norm{}", problem_.name,
                               error / scale_,
                               problem_.is_hermitian ? "; is the matrix Hermitian?" : "");
    }
    if (problem_.is_hermitian) return {diag(small), rows.T()};
    const auto [values, vectors] = dense::eig(small);
    const Tensor best =
        asarray(preference_.order(values.to_vector<Complex>(), !is_complex(problem_.dtype)),
                {.device = Device()})[Slice{0, k_}];
    return {gather_vector(values, best),
            numweft::matmul(rows.T(),
                            on_device(take(vectors, best, 1), complex_dtype(problem_.dtype)))};
  }

  const Problem& problem_;
  int64_t k_;
  const EigenOptions& options_;
  std::optional<Tensor> known_;
  /// The dimension of the space that is orthogonal to `known_`.
  int64_t dimension_;
  /// The size of a full basis, not counting the residual vector.
  int64_t most_;
  Preference preference_{problem_.name, options_.which, problem_.is_hermitian};
  double epsilon_ = finfo(problem_.dtype).eps;
  random::Generator random_{0, problem_.device};
  Tensor basis_ = empty({most_ + 1, problem_.size}, {problem_.dtype, problem_.device});
  /// The operator projected on the basis, on the host.
  Tensor projection_ =
      zeros({most_ + 1, most_}, {is_complex(problem_.dtype) ? complex128 : float64, Device()});
  int64_t kept_ = 0;
  int64_t locked_ = 0;
  std::vector<double> locked_merits_;
  /// The largest eigenvalue that has been seen.
  double scale_;
};

/// Finds the largest eigenvalues of a shifted inverse or a Gram matrix. The rounding error of a
/// huge one swamps the others, so it is deflated and they are computed again.
dense::EigResult largest_in_stages(const Problem& problem, int64_t k, const EigenOptions& options) {
  const double epsilon = finfo(problem.dtype).eps;
  dense::EigResult found = KrylovSchur(problem, k, options).solve();
  const double least_scale = epsilon * number_in(abs(found.eigenvalues[0]));
  for (int64_t sound = 0;;) {
    const Tensor sizes = abs(found.eigenvalues[Slice{sound, k}]);
    sound += count_nonzero(sizes >= std::cbrt(epsilon) * sizes.max()).item<int64_t>();
    if (sound == k) return found;
    const Tensor known = ascontiguousarray(found.eigenvectors.T()[Slice{0, sound}]);
    const auto [values, vectors] =
        KrylovSchur(problem, k - sound, options, known, least_scale).solve();
    found = {concat(Tensors{found.eigenvalues[Slice{0, sound}], values}),
             concat(Tensors{known, vectors.T()}).T()};
  }
}

void check_counts(std::string_view name, int64_t k, int64_t size, const EigenOptions& options) {
  if (k < 1 || k > size) fail<ValueError>("{}: k is {}, but must be from 1 to {}", name, k, size);
  if (options.maxiter.value_or(1) < 1)
    fail<ValueError>("{}: maxiter is {}, but must be 1 or more", name, *options.maxiter);
  if (!(options.tol >= 0))
    fail<ValueError>("{}: tol is {}, but must be 0 or more", name, options.tol);
}

const Array& matrix_of(std::string_view name, const LinearOperator& a, std::string_view remedy) {
  if (!a.matrix())
    fail<ValueError>("{}: only a sparse matrix can be factored; give {}", name, remedy);
  return *a.matrix();
}

SparseLU inverse_of(std::string_view name, const Array& a, std::string_view if_singular) {
  try {
    return analysed_and_factored(name, a);
  } catch (const dense::LinAlgError&) {
    fail<dense::LinAlgError>("{}: {}", name, if_singular);
  }
}

enum class Kind : uint8_t { kGeneral, kHermitian, kSquare };

/// The driver of eigs, eigsh and svds. It returns the eigenvalues on the host.
dense::EigResult eigenpairs(std::string_view name, const LinearOperator& given, int64_t k,
                            const EigenOptions& options, Kind kind) {
  const bool is_hermitian = kind != Kind::kGeneral;
  require_square(name, given.shape());
  const int64_t size = given.shape()[0];
  check_counts(name, k, size, options);
  const Complex shift = options.sigma ? options.sigma->complex() : 0;
  if (is_hermitian && shift.imag() != 0) fail<ValueError>("{}: sigma must be real", name);
  const Scalar sigma = shift.imag() != 0 ? Scalar(shift) : Scalar(shift.real());
  DType dtype = float_for(given.dtype());
  for (const DType other :
       {options.M ? options.M->dtype() : bool_, options.v0 ? options.v0->dtype() : bool_,
        shift.imag() != 0 ? complex64 : bool_}) {
    if (is_complex(other)) dtype = complex_dtype(dtype);
  }
  const LinearOperator a = prepared(name, given, dtype);
  const auto beside = [&](std::string_view role, const std::optional<LinearOperator>& other) {
    return other ? std::optional(prepared_beside(name, role, *other, a, dtype)) : std::nullopt;
  };
  const std::optional<LinearOperator> m = beside("M", options.M);
  std::optional<LinearOperator> inverse = options.sigma ? beside("OPinv", options.OPinv)
                                          : m           ? beside("Minv", options.Minv)
                                                        : std::nullopt;
  if (!inverse && options.sigma) {
    const Array mass =
        m ? matrix_of(name, *m, "OPinv") : eye_array(size, size, {0, dtype, a.device()});
    inverse = inverse_of(name, matrix_of(name, a, "OPinv") - mass * sigma,
                         "the shifted matrix is singular; move sigma off the eigenvalue");
  } else if (!inverse && m) {
    inverse = inverse_of(name, matrix_of(name, *m, "Minv"),
                         "M is singular; give a sigma to factor A - sigma M in its place");
  }
  const auto product = [&](const Tensor& x) {
    const Tensor y = !options.sigma ? a(x) : m ? (*m)(x) : x;
    return inverse ? (*inverse)(y) : y;
  };
  const Problem problem{name,
                        product,
                        is_hermitian ? m : std::nullopt,
                        size,
                        dtype,
                        a.device(),
                        is_hermitian,
                        inverse.has_value()};
  const bool has_stages =
      options.which == "LM" && (kind == Kind::kSquare || (is_hermitian && options.sigma));
  dense::EigResult found = has_stages ? largest_in_stages(problem, k, options)
                                      : KrylovSchur(problem, k, options).solve();
  if (options.sigma) found.eigenvalues = 1 / found.eigenvalues + sigma;
  return found;
}

}  // namespace

dense::EigResult eigsh(const LinearOperator& a, int64_t k, const EigenOptions& options) {
  const auto [values, vectors] = eigenpairs("eigsh", a, k, options, Kind::kHermitian);
  const Tensor order = argsort(values);
  return {gather_vector(values, order).astype(real_dtype(vectors.dtype())).to_device(a.device()),
          take(vectors, order.to_device(a.device()), 1)};
}

dense::EigResult eigs(const LinearOperator& a, int64_t k, const EigenOptions& options) {
  const auto [values, vectors] = eigenpairs("eigs", a, k, options, Kind::kGeneral);
  return {values.astype(vectors.dtype()).to_device(a.device()), vectors};
}

Tensor gram_eigenvectors(const LinearOperator& gram, int64_t k, const EigenOptions& options) {
  return eigenpairs("svds", gram, k, options, Kind::kSquare).eigenvectors;
}

}  // namespace numweft::sparse::linalg
