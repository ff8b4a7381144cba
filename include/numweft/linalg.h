#pragma once

// Dense linear algebra. The last two axes are a matrix, and those before them a stack of such.
// Integers are taken as the default float, and floats of under 32 bits as float32.
//
// A function that can throw LinAlgError waits for the device.

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "numweft/core/error.h"
#include "numweft/core/export.h"
#include "numweft/manipulation.h"
#include "numweft/products.h"
#include "numweft/tensor.h"

namespace numweft::linalg {

using numweft::matmul;
using numweft::matrix_transpose;
using numweft::tensordot;
using numweft::vecdot;

struct CholeskyOptions {
  /// Whether to read the upper triangle and give U, where x is Uᴴ U, and not L.
  bool upper = false;
};
NUMWEFT_API Tensor cholesky(const Tensor& x, const CholeskyOptions& options = {});

struct CholeskyFactor {
  Tensor c;
  bool lower;
};
NUMWEFT_API CholeskyFactor cho_factor(const Tensor& a, bool lower = false);
NUMWEFT_API Tensor cho_solve(const CholeskyFactor& factor, const Tensor& b);

struct LuResult {
  /// The matrix is p @ l @ u.
  Tensor p;
  Tensor l;
  Tensor u;
};
struct LuOptions {
  /// Makes `p` the int32 rows for which the matrix is (l @ u)[p].
  bool p_indices = false;
  /// Gives p @ l as `l`.
  bool permute_l = false;
};
NUMWEFT_API LuResult lu(const Tensor& a, const LuOptions& options = {});

struct LuFactor {
  /// U, and below it L without its diagonal of ones.
  Tensor lu;
  /// Row i was exchanged with row piv[i], for each i in turn.
  Tensor piv;
};
NUMWEFT_API LuFactor lu_factor(const Tensor& a);
/// `trans` is "N", "T" for the transpose, or "C" for the conjugate transpose.
NUMWEFT_API Tensor lu_solve(const LuFactor& factor, const Tensor& b,
                            const std::string& trans = "N");

/// In all solvers, the right side is a vector if it has one axis, and otherwise a stack of
/// matrices.
NUMWEFT_API Tensor solve(const Tensor& x1, const Tensor& x2);
NUMWEFT_API Tensor inv(const Tensor& x);

struct TriangularOptions {
  std::string trans = "N";
  bool lower = false;
  bool unit_diagonal = false;
};
NUMWEFT_API Tensor solve_triangular(const Tensor& a, const Tensor& b,
                                    const TriangularOptions& options = {});

/// The matrix has l diagonals below the main one and u above, and `a[i, j]` is `ab[u + i - j, j]`.
NUMWEFT_API Tensor solve_banded(std::pair<int64_t, int64_t> l_and_u, const Tensor& ab,
                                const Tensor& b);

NUMWEFT_API Tensor det(const Tensor& x);
struct SlogdetResult {
  Tensor sign;
  Tensor logabsdet;
};
NUMWEFT_API SlogdetResult slogdet(const Tensor& x);

struct QrResult {
  Tensor q;
  Tensor r;
};
/// `mode` is "reduced", "complete", or "r", for which `q` holds no array.
NUMWEFT_API QrResult qr(const Tensor& x, const std::string& mode = "reduced");

struct EigResult {
  Tensor eigenvalues;
  /// Columns of length 1.
  Tensor eigenvectors;
};
/// The eigenvalues, in ascending order, and eigenvectors of a Hermitian matrix. Only the triangle
/// `uplo`, "L" or "U", is read.
NUMWEFT_API EigResult eigh(const Tensor& x, const std::string& uplo = "L");
NUMWEFT_API Tensor eigvalsh(const Tensor& x, const std::string& uplo = "L");

struct SvdResult {
  Tensor u;
  /// The singular values, in descending order.
  Tensor s;
  Tensor vh;
};
struct SvdOptions {
  bool full_matrices = true;
};
NUMWEFT_API SvdResult svd(const Tensor& x, const SvdOptions& options = {});
NUMWEFT_API Tensor svdvals(const Tensor& x);

// Singular values up to `rtol` times the largest count as zeros. Unset, it is the longer side of
// the matrix times the dtype's epsilon. It may be an array, with a number for each matrix.
NUMWEFT_API Tensor pinv(const Tensor& x, const std::optional<Operand>& rtol = {});
NUMWEFT_API Tensor matrix_rank(const Tensor& x, const std::optional<Operand>& rtol = {});

struct LstsqResult {
  Tensor x;
  /// The sum of squares that is left in each column. It is empty unless the matrix is tall. As in
  /// NumPy it is also empty for one matrix without full rank, except under vmap and compile.
  Tensor residuals;
  Tensor rank;
  Tensor s;
};
/// The shortest x that brings `a @ x` closest to `b`. A negative `rcond` is the dtype's epsilon.
NUMWEFT_API LstsqResult lstsq(const Tensor& a, const Tensor& b, std::optional<double> rcond = {});

struct PolarResult {
  Tensor u;
  Tensor p;
};
/// The matrix is u @ p for the side "right", and p @ u for "left".
NUMWEFT_API PolarResult polar(const Tensor& a, const std::string& side = "right");

// These iterate on the host, in double precision, and give results on the device of their input.
// Only the first two have derivatives, and none can be compiled.

/// The results are always complex.
NUMWEFT_API EigResult eig(const Tensor& x);
NUMWEFT_API Tensor eigvals(const Tensor& x);

struct SchurResult {
  /// The matrix is z @ t @ zᴴ. A real `t` has a 2 by 2 block for each complex pair of eigenvalues.
  Tensor t;
  Tensor z;
};
/// `output` is "real" or "complex".
NUMWEFT_API SchurResult schur(const Tensor& a, const std::string& output = "real");
NUMWEFT_API SchurResult rsf2csf(const Tensor& t, const Tensor& z);

struct QzResult {
  /// The matrices are q @ aa @ zᴴ and q @ bb @ zᴴ.
  Tensor aa;
  Tensor bb;
  Tensor q;
  Tensor z;
};
NUMWEFT_API QzResult qz(const Tensor& a, const Tensor& b, const std::string& output = "real");

// These also iterate on the host. For a real matrix the result is real, unless the matrix has a
// negative eigenvalue.
NUMWEFT_API Tensor sqrtm(const Tensor& a);
NUMWEFT_API Tensor logm(const Tensor& a);
NUMWEFT_API Tensor signm(const Tensor& a);
NUMWEFT_API Tensor fractional_matrix_power(const Tensor& a, double t);
/// `function` is given the eigenvalues, as a vector of complex128 on the CPU. Any that are so
/// close that half the digits would be lost are a LinAlgError.
NUMWEFT_API Tensor funm(const Tensor& a, const std::function<Tensor(const Tensor&)>& function);

/// The matrix exponential, by scaling and squaring. It waits for the device, to learn how many
/// squarings are needed.
NUMWEFT_API Tensor expm(const Tensor& a);
NUMWEFT_API Tensor matrix_power(const Tensor& x, int64_t n);

/// A number, which may be infinite, or "fro" or "nuc".
using Order = std::variant<double, std::string>;

struct VectorNormOptions {
  Axes axis{};
  bool keepdims = false;
  double ord = 2;
};
NUMWEFT_API Tensor vector_norm(const Tensor& x, const VectorNormOptions& options = {});

struct MatrixNormOptions {
  bool keepdims = false;
  Order ord = "fro";
};
NUMWEFT_API Tensor matrix_norm(const Tensor& x, const MatrixNormOptions& options = {});

struct NormOptions {
  std::optional<Order> ord{};
  Axes axis{};
  bool keepdims = false;
};
/// NumPy's: a vector norm for one axis, and a matrix norm for two.
NUMWEFT_API Tensor norm(const Tensor& x, const NormOptions& options = {});
/// It is infinite for a singular matrix.
NUMWEFT_API Tensor cond(const Tensor& x, const Order& p = 2.0);

NUMWEFT_API Tensor cross(const Tensor& x1, const Tensor& x2, int64_t axis = -1);
NUMWEFT_API Tensor outer(const Tensor& x1, const Tensor& x2);
/// The Kronecker product of each pair of columns.
NUMWEFT_API Tensor khatri_rao(const Tensor& a, const Tensor& b);
/// A read-only view.
NUMWEFT_API Tensor diagonal(const Tensor& x, int64_t offset = 0);
struct TraceOptions {
  int64_t offset = 0;
  std::optional<DType> dtype{};
};
NUMWEFT_API Tensor trace(const Tensor& x, const TraceOptions& options = {});

/// Decompositions of an array of any rank. A mode is an axis.
namespace tensor {

/// The matrix whose rows are along `mode`, with the other axes in their order.
NUMWEFT_API Tensor unfold(const Tensor& x, int64_t mode);
NUMWEFT_API Tensor fold(const Tensor& matrix, int64_t mode, const Dims& shape);
/// Multiplies each line along `mode` by a matrix, or by a vector, which takes that axis away.
NUMWEFT_API Tensor mode_dot(const Tensor& x, const Tensor& matrix, int64_t mode);

struct IterationOptions {
  int64_t n_iter_max = 100;
  /// The iteration stops when the relative error changes by less than this. Each test waits for the
  /// device, unless this is 0.
  double tol = 1e-6;
};

struct TuckerResult {
  Tensor core;
  /// One with orthonormal columns for each mode.
  Tensors factors;
};
/// `rank` has a size for each mode, or one for all. Empty keeps everything.
NUMWEFT_API TuckerResult hosvd(const Tensor& x, const Dims& rank = {});
/// Improves on `hosvd` by orthogonal iteration.
NUMWEFT_API TuckerResult tucker(const Tensor& x, const Dims& rank,
                                const IterationOptions& options = {});

struct ParafacResult {
  /// The weight of each outer product, in descending order.
  Tensor weights;
  /// One for each mode, with columns of length 1.
  Tensors factors;
};
/// A sum of `rank` outer products, by alternating least squares.
NUMWEFT_API ParafacResult parafac(const Tensor& x, int64_t rank,
                                  const IterationOptions& options = {});

/// The tensor-train decomposition, as cores of shape [rank, size, next rank]. `rank` gives the
/// largest rank for each bond, or one number for all, and may include the 1 at each end.
NUMWEFT_API Tensors tensor_train(const Tensor& x, const Dims& rank);

}  // namespace tensor
}  // namespace numweft::linalg
