#pragma once

// NumPy's functions of sampled curves: interpolation, calculus, filters, windows and polynomials.

#include <optional>
#include <string>
#include <utility>

#include "numweft/creation.h"

namespace numweft {

struct InterpOptions {
  /// The values outside the points. Unset, they are those at the ends.
  std::optional<Tensor> left{};
  std::optional<Tensor> right{};
  /// With it, positions are taken modulo this, and `xp` need not be in order.
  std::optional<double> period{};
};
/// The straight lines through the points (`xp`, `fp`), at `x`. `xp` rises.
NUMWEFT_API Tensor interp(const Tensor& x, const Tensor& xp, const Tensor& fp,
                          const InterpOptions& options = {});

/// Central differences along one axis. `spacing` is one step, or a vector of coordinates. At the
/// ends the differences are one-sided, and of the order 1 or 2.
NUMWEFT_API Tensor gradient(const Tensor& f, const Operand& spacing, int64_t axis,
                            int64_t edge_order = 1);

struct TrapezoidOptions {
  /// The coordinates: a vector, or an array like `y`. Unset, they are `dx` apart.
  std::optional<Tensor> x{};
  double dx = 1;
  int64_t axis = -1;
};
NUMWEFT_API Tensor trapezoid(const Tensor& y, const TrapezoidOptions& options = {});

// Of two vectors. The modes are "full", "same" and "valid".
NUMWEFT_API Tensor convolve(const Tensor& a, const Tensor& v, const std::string& mode = "full");
NUMWEFT_API Tensor correlate(const Tensor& a, const Tensor& v, const std::string& mode = "valid");

struct UnwrapOptions {
  /// Steps below this stay. It counts as half the period at least.
  std::optional<double> discont{};
  int64_t axis = -1;
  Scalar period = 6.283185307179586;
};
/// Adds whole periods, so that no step is more than half of one.
NUMWEFT_API Tensor unwrap(const Tensor& p, const UnwrapOptions& options = {});

// Symmetric windows of `m` points.
NUMWEFT_API Tensor bartlett(int64_t m, const CreationOptions& options = {});
NUMWEFT_API Tensor blackman(int64_t m, const CreationOptions& options = {});
NUMWEFT_API Tensor hamming(int64_t m, const CreationOptions& options = {});
NUMWEFT_API Tensor hanning(int64_t m, const CreationOptions& options = {});
NUMWEFT_API Tensor kaiser(int64_t m, double beta, const CreationOptions& options = {});

// The ends broadcast, and the samples run along a new first axis. The dtype is that of the ends.
/// `base` to evenly spaced powers.
NUMWEFT_API Tensor logspace(const Tensor& start, const Tensor& stop, int64_t num,
                            const Operand& base = 10, bool endpoint = true);
/// A geometric progression.
NUMWEFT_API Tensor geomspace(const Tensor& start, const Tensor& stop, int64_t num,
                             bool endpoint = true);

// Unlike those of `numweft::polynomial`, these coefficients start with that of the highest power.

/// A row of `n` powers for each element of the vector `x`.
NUMWEFT_API Tensor vander(const Tensor& x, int64_t n, bool increasing = false);
NUMWEFT_API Tensor polyval(const Tensor& p, const Tensor& x);
NUMWEFT_API Tensor polyder(const Tensor& p);
/// The antiderivative that is `constant` at 0.
NUMWEFT_API Tensor polyint(const Tensor& p, const Operand& constant = 0);
/// The quotient, and the remainder with any zeros in front.
NUMWEFT_API std::pair<Tensor, Tensor> polydiv(const Tensor& u, const Tensor& v);

struct PolyfitOptions {
  /// Singular values below this share of the largest count as 0.
  std::optional<double> rcond{};
  /// What each residual is multiplied by.
  std::optional<Tensor> w{};
  /// Whether to find `covariance`.
  bool cov = false;
};
struct PolyfitResult {
  Tensor coefficients;
  /// These three are those of `linalg::lstsq`, for columns scaled to a length of 1.
  Tensor residuals;
  Tensor rank;
  Tensor singular_values;
  double rcond;
  /// Of the coefficients, if the weighted residuals have a variance of 1.
  std::optional<Tensor> covariance;
};
/// The least-squares polynomial through the points. Each column of `y` is fitted apart.
NUMWEFT_API PolyfitResult polyfit(const Tensor& x, const Tensor& y, int64_t degree,
                                  const PolyfitOptions& options = {});

}  // namespace numweft
