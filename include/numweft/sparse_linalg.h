#pragma once

// Solvers for sparse matrices, as in scipy.sparse.linalg. Solves of square systems are
// differentiable in the right side, and in the values of a sparse matrix.

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "numweft/linalg.h"
#include "numweft/sparse.h"

namespace numweft::sparse::linalg {

using Product = std::function<Tensor(const Tensor&)>;

struct OperatorOptions {
  /// The product of the conjugate transpose with a vector.
  Product rmatvec{};
  /// The same two products, with all the columns of a matrix at once.
  Product matmat{};
  Product rmatmat{};
  /// Unset, these are the default dtype and the default device.
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  /// Promises that the products may be traced, as `compile` does, which makes solvers faster.
  bool traceable = false;
};

/// A matrix that is known by its products.
class NUMWEFT_API LinearOperator {
 public:
  LinearOperator(const Dims& shape, Product matvec, OperatorOptions options = {});
  LinearOperator(const Array& matrix);
  LinearOperator(const Tensor& matrix);

  const Dims& shape() const { return shape_; }
  DType dtype() const { return *options_.dtype; }
  Device device() const { return *options_.device; }
  bool is_traceable() const { return options_.traceable; }
  /// The sparse matrix that it was made from, if any.
  const std::optional<Array>& matrix() const { return matrix_; }

  /// The product with a vector or a matrix.
  Tensor operator()(const Tensor& x) const;
  Tensor dot(const Tensor& x) const { return (*this)(x); }

  // These give operators that call their parts' products. None forms a matrix, and none needs an
  // `rmatvec` until a product with a transpose is made.
  /// The conjugate transpose.
  LinearOperator adjoint() const;
  LinearOperator T() const;
  /// The matrix product, which applies `right` first.
  LinearOperator dot(const LinearOperator& right) const;
  // As friends, these are found only if an operand is an operator already, and never for arrays.
  friend NUMWEFT_API LinearOperator operator+(const LinearOperator& a, const LinearOperator& b);
  friend NUMWEFT_API LinearOperator operator-(const LinearOperator& a);
  friend NUMWEFT_API LinearOperator operator*(const Scalar& factor, const LinearOperator& a);
  friend LinearOperator operator-(const LinearOperator& a, const LinearOperator& b) {
    return a + -b;
  }
  friend LinearOperator operator*(const LinearOperator& a, const Scalar& factor) {
    return factor * a;
  }

 private:
  Dims shape_;
  Product matvec_;
  OperatorOptions options_;
  std::optional<Array> matrix_{};
};

struct Solution {
  Tensor x;
  /// 0 if the true residual met the tolerance, and -10 after a breakdown. Otherwise it is the
  /// number of iterations, which ran out or stopped reducing the residual.
  int64_t info;
  int64_t iterations;
  /// The norm of b - A x.
  double residual;
};

struct SolveOptions {
  std::optional<Tensor> x0{};
  /// It ends once the norm of b - A x is at most the larger of `atol`, and `rtol` times that of b.
  double rtol = 1e-5;
  double atol = 0;
  /// Unset, ten times the size. For `gmres` and `lgmres` it counts restarts.
  std::optional<int64_t> maxiter{};
  /// The preconditioner: something like the inverse of A.
  std::optional<LinearOperator> M{};
  /// Gets x after each iteration, or each restart.
  std::function<void(const Tensor&)> callback{};
};

/// For a Hermitian positive definite A and M.
NUMWEFT_API Solution cg(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {});
NUMWEFT_API Solution cgs(const LinearOperator& a, const Tensor& b,
                         const SolveOptions& options = {});
NUMWEFT_API Solution bicgstab(const LinearOperator& a, const Tensor& b,
                              const SolveOptions& options = {});
/// Solves (A - shift I) x = b for a Hermitian A, and a positive definite M.
NUMWEFT_API Solution minres(const LinearOperator& a, const Tensor& b,
                            const SolveOptions& options = {}, double shift = 0);
/// It needs products with the conjugate transposes. `options.M` is the left preconditioner, and
/// `m2` the right one.
NUMWEFT_API Solution qmr(const LinearOperator& a, const Tensor& b, const SolveOptions& options = {},
                         const std::optional<LinearOperator>& m2 = {});

struct GmresOptions {
  /// Unset, 20, or 30 for `lgmres`.
  std::optional<int64_t> restart{};
  /// How many earlier corrections join each restart's directions. Unset, none, or 3 for `lgmres`.
  std::optional<int64_t> outer_k{};
  /// The most inner iterations in all.
  std::optional<int64_t> max_inner{};
  /// Gets the residual's norm after each inner iteration, relative to that of b.
  std::function<void(double)> residual_callback{};
};

// These precondition on the right, and are flexible: the preconditioner may vary from one call to
// the next.
NUMWEFT_API Solution gmres(const LinearOperator& a, const Tensor& b,
                           const SolveOptions& options = {}, const GmresOptions& cycle = {});
NUMWEFT_API Solution lgmres(const LinearOperator& a, const Tensor& b,
                            const SolveOptions& options = {}, const GmresOptions& cycle = {});

// Each correction is weighted by `omega`. They take no preconditioner.
NUMWEFT_API Solution jacobi(const Array& a, const Tensor& b, const SolveOptions& options = {},
                            double omega = 1);
NUMWEFT_API Solution sor(const Array& a, const Tensor& b, const SolveOptions& options = {},
                         double omega = 1);

struct EigenOptions {
  /// Solves A x = w M x, for a Hermitian positive definite M.
  std::optional<LinearOperator> M{};
  /// Shift-invert mode: finds the eigenvalues w near `sigma`. `which` then refers to 1 / (w -
  /// sigma).
  std::optional<Scalar> sigma{};
  /// The largest or smallest magnitudes: "LM", "SM". For `eigsh` also the largest or smallest
  /// values, or both ends: "LA", "SA", "BE". For `eigs` also real or imaginary parts: "LR", "SR",
  /// "LI", "SI".
  std::string which = "LM";
  std::optional<Tensor> v0{};
  /// The number of Krylov vectors to keep, though never fewer than k + 6.
  std::optional<int64_t> ncv{};
  /// The most restarts. If they run out, it is a LinAlgError.
  std::optional<int64_t> maxiter{};
  /// The relative accuracy. 0 is that of the dtype.
  double tol = 0;
  /// The inverses of M and of A - sigma M. Unset, those matrices are factored.
  std::optional<LinearOperator> Minv{};
  std::optional<LinearOperator> OPinv{};
};

/// `k` eigenvalues of a Hermitian matrix, rising, and their vectors.
NUMWEFT_API numweft::linalg::EigResult eigsh(const LinearOperator& a, int64_t k = 6,
                                             const EigenOptions& options = {});
/// `k` complex eigenvalues, the most wanted first, and their vectors.
NUMWEFT_API numweft::linalg::EigResult eigs(const LinearOperator& a, int64_t k = 6,
                                            const EigenOptions& options = {});
/// `k` singular values, rising, and their vectors. It takes "LM" or "SM", and no M or sigma.
NUMWEFT_API numweft::linalg::SvdResult svds(const LinearOperator& a, int64_t k = 6,
                                            const EigenOptions& options = {});

struct LuParts;

/// Triangular factors, which may be incomplete: A[i, j] is (L @ U)[perm_r[i], perm_c[j]]. They are
/// found on the host, in double precision, and are used on the matrix's device.
class NUMWEFT_API SparseLU {
 public:
  Dims shape() const;
  int64_t nnz() const;
  Array L() const;
  Array U() const;
  Tensor perm_r() const;
  Tensor perm_c() const;

  /// With A itself for "N", its transpose for "T", or its conjugate transpose for "H".
  Tensor solve(const Tensor& b, const std::string& trans = "N") const;
  /// Factors another matrix, reusing the fill-reducing ordering that was found for this one. Pivots
  /// are chosen anew.
  SparseLU refactor(const Array& a) const;
  /// The operator that applies the inverse, for use as a preconditioner.
  operator LinearOperator() const;

  // For the library's own use.
  explicit SparseLU(std::shared_ptr<const LuParts> parts) : parts_(std::move(parts)) {}

 private:
  std::shared_ptr<const LuParts> parts_;
};

struct SpluOptions {
  /// "MMD_AT_PLUS_A", "COLAMD", "MMD_ATA" or "NATURAL". Unset, it is the first for a pattern that
  /// is mostly symmetric, and otherwise the second.
  std::optional<std::string> permc_spec{};
  /// The diagonal entry is the pivot if it is at least this fraction of the largest in its column.
  /// Unset, 0.1.
  std::optional<double> diag_pivot_thresh{};
};

/// A singular matrix is a LinAlgError.
NUMWEFT_API SparseLU splu(const Array& a, const SpluOptions& options = {});
NUMWEFT_API Tensor spsolve(const Array& a, const Tensor& b, const SpluOptions& options = {});

struct SpTriangularOptions {
  bool lower = true;
  bool unit_diagonal = false;
};

/// It reads one triangle of `a`.
NUMWEFT_API Tensor spsolve_triangular(const Array& a, const Tensor& b,
                                      const SpTriangularOptions& options = {});

struct QrParts;

/// Householder's factors of a matrix of full rank, or of the conjugate transpose of a wide one. Q
/// stays on the host.
class NUMWEFT_API SparseQR {
 public:
  Dims shape() const;
  DType dtype() const;
  Device device() const;
  /// Column j of the factored matrix is column `perm_c()[j]` of Q @ R.
  Array R() const;
  Tensor perm_c() const;
  /// The least-squares solution, or for a wide matrix the shortest one.
  Tensor solve(const Tensor& b) const;
  /// Factors another matrix, reusing the fill-reducing ordering that was found for this one.
  SparseQR refactor(const Array& a) const;

  // For the library's own use.
  explicit SparseQR(std::shared_ptr<const QrParts> parts) : parts_(std::move(parts)) {}

 private:
  std::shared_ptr<const QrParts> parts_;
};

/// A matrix that lacks full rank is a LinAlgError.
NUMWEFT_API SparseQR qr(const Array& a);

struct SpiluOptions {
  /// Drops entries below this fraction of their row's norm. If only `fill_factor` is set, it is
  /// 1e-4.
  std::optional<double> drop_tol{};
  /// Keeps at most this many times as many entries as each row had. If only `drop_tol` is set, it
  /// is 10.
  std::optional<double> fill_factor{};
  /// The k of ILU(k). It is 0 if nothing at all is set.
  std::optional<int64_t> level{};
};

// Incomplete factors, without pivoting.
NUMWEFT_API SparseLU spilu(const Array& a, const SpiluOptions& options = {});
/// IC(0), from the lower triangle. U is the conjugate transpose of L.
NUMWEFT_API SparseLU ichol(const Array& a);

struct AmgOptions {
  /// The strength threshold: two unknowns may be aggregated if their entry's magnitude exceeds this
  /// fraction of the geometric mean of their diagonal entries.
  double theta = 0.04;
  /// A level of this size or less is solved exactly.
  int64_t max_coarse = 200;
};

/// One V-cycle of smoothed aggregation, for matrices like Poisson's. It is Hermitian if `a` is.
NUMWEFT_API LinearOperator amg(const Array& a, const AmgOptions& options = {});

}  // namespace numweft::sparse::linalg
