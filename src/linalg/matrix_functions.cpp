// Functions of a matrix, from those of its triangular Schur factor.

#include <cmath>

#include "linalg/factors.h"
#include "linalg/schur.h"

namespace numweft::linalg {
namespace {

/// An argument in Schur's form.
struct Triangular {
  Triangular(std::string_view function, const Tensor& a)
      : name(function),
        stack(constant_stack(name, a)),
        form(triangular_schur(name, stack.matrices)) {}

  Tensor eigenvalues() const { return diagonal_row(form.t); }
  /// For each matrix, the size of the rounding errors in its double-precision Schur factor.
  Tensor noise() const {
    return matrix_norm(form.t, {true}) * (4 * std::sqrt(rows_of(form.t)) * epsilon_of(form.t));
  }

  /// Sets to zero the eigenvalues that are negative or complex only through rounding, and the
  /// rounding noise that couples them, which would otherwise be divided by zero.
  void clean_zeros() const {
    const Tensor values = eigenvalues();
    const Tensor rounding = matrix_norm(form.t, {true}) * epsilon_of(stack.matrices) + noise();
    const Tensor is_zero = ((abs(values) <= rounding) & (real(values) <= 0)) |
                           ((abs(values) <= noise()) & (imag(values) != 0));
    where(is_zero & is_zero.mT() & (abs(form.t) <= rounding), 0, form.t, {form.t});
  }

  bool has_negative_eigenvalue() const {
    return any((imag(eigenvalues()) == 0) & (real(eigenvalues()) < 0)).item<bool>();
  }

  /// Calls `fill` for each matrix, with its number and a result whose diagonal is `diagonal`. If
  /// `fill` returns false, this throws an error whose message ends with `fault`.
  Tensor each(const Operand& diagonal, std::string_view fault,
              const std::function<bool(int64_t, const host::Matrix<host::Complex>&)>& fill) const {
    Tensor f = zeros(form.t.shape(), same_kind(form.t));
    copyto(diagonal_row(f), diagonal);
    for (int64_t item = 0; item < count_of(f); ++item) {
      if (!fill(item, matrix_at(f, item)))
        fail<LinAlgError>("{}: {} {}", name, describe_item(item, count_of(f)), fault);
    }
    return f;
  }

  Tensor root_of(const Tensor& t) const {
    return each(0, "is singular in a way that leaves it no square root",
                [&](int64_t item, const auto& root) {
                  return host::square_root(matrix_at(t, item), root);
                });
  }

  Tensor parlett(const Tensor& diagonal) const {
    const Tensor noises = noise();
    const Tensor closest = matrix_norm(form.t) * std::sqrt(epsilon_of(form.t) * epsilon_of(form.t) /
                                                           epsilon_of(stack.matrices));
    return each(diagonal, "has eigenvalues that are too close together",
                [&](int64_t item, const auto& f) {
                  return host::function_of(matrix_at(form.t, item), f, noises[item].item<double>(),
                                           closest[item].item<double>());
                });
  }

  /// Inverse scaling and squaring: square roots bring the factor close to the identity, where the
  /// series of 2 atanh((t - 1) / (t + 1)) converges quickly.
  Tensor logarithm() const {
    constexpr int kMostRoots = 200;
    constexpr int kLastPower = 19;
    Tensor t = unless_faulty(name, form.t, eigenvalues() == 0, Fault::kSingular);
    if (t.size() == 0) return t;
    const Tensor one = identity(t, rows_of(t));
    int roots = 0;
    for (; matrix_norm(t - one, {.ord = 1.0}).max().item<double>() > 0.25; ++roots) {
      if (roots == kMostRoots) fail<LinAlgError>("{}: the roots did not converge", name);
      t = root_of(t);
    }
    const Tensor x = solve_triangle(t + one, t - one, kUpper);
    const Tensor squared = matmul(x, x);
    Tensor series = one / kLastPower;
    for (int power = kLastPower - 2; power > 0; power -= 2)
      series = matmul(series, squared) + one / power;
    return where(on_diagonal(x), log(eigenvalues() + host::Complex()),
                 matmul(x, series) * std::ldexp(1.0, roots + 1));
  }

  Tensor whole(const Tensor& f) const { return matmul(matmul(form.z, f), adjoint(form.z)); }
  Tensor finished(const Tensor& x, bool stays_real) const {
    return stack.restored(
        from_host(stays_real && !is_complex(stack.matrices.dtype()) ? real(x) : x, stack.matrices));
  }

  std::string_view name;
  Stack stack;
  SchurResult form;
};

}  // namespace

Tensor sqrtm(const Tensor& a) {
  const Triangular x("sqrtm", a);
  x.clean_zeros();
  return x.finished(x.whole(x.root_of(x.form.t)), !x.has_negative_eigenvalue());
}

Tensor logm(const Tensor& a) {
  const Triangular x("logm", a);
  return x.finished(x.whole(x.logarithm()), !x.has_negative_eigenvalue());
}

Tensor signm(const Tensor& a) {
  const Triangular x("signm", a);
  const Tensor parts = real(x.eigenvalues());
  const Tensor is_on_axis = abs(parts) <= x.noise();
  const auto taking = [&](int side) {
    return x.each(where(is_on_axis, side, sign(parts)), "", [&](int64_t item, const auto& s) {
      host::sign(matrix_at(x.form.t, item), s);
      return true;
    });
  };
  // The recurrence needs signs of 1 and -1, and a sign of 0 is their mean.
  const Tensor f = any(is_on_axis).item<bool>() ? (taking(1) + taking(-1)) / 2 : taking(1);
  return x.finished(x.whole(f), true);
}

Tensor fractional_matrix_power(const Tensor& a, double t) {
  constexpr std::string_view kName = "fractional_matrix_power";
  if (!(std::abs(t) < 0x1p62))
    fail<ValueError>("{}: the power {} is too large, or is no number", kName, t);
  require_square(kName, a);
  if (t == std::floor(t))
    return matrix_power(t < 0 ? inverse_of(kName, a) : as_floats(a),
                        static_cast<int64_t>(std::abs(t)));
  const Triangular x(kName, a);
  if (t > 0) x.clean_zeros();
  const bool is_singular = t > 0 && any(x.eigenvalues() == 0).item<bool>();
  const Tensor f =
      is_singular
          ? x.parlett(where(x.eigenvalues() == 0, 0, pow(x.eigenvalues() + host::Complex(), t)))
          : expm(x.logarithm() * t);
  return x.finished(x.whole(f), !x.has_negative_eigenvalue());
}

Tensor funm(const Tensor& a, const std::function<Tensor(const Tensor&)>& function) {
  const Triangular x("funm", a);
  // The eigenvalues are passed in double precision, because Parlett's recurrence divides
  // differences of the function's values by small numbers.
  const Tensor given = x.eigenvalues().copy().reshape({-1});
  const Tensor values = function(given);
  if (values.shape() != given.shape())
    fail<ValueError>("funm: the function gave shape {} for shape {}", values.shape(),
                     given.shape());
  const Tensor f = x.whole(x.parlett(values.reshape(x.eigenvalues().shape())));
  return x.finished(
      f, (vector_norm(imag(f)) <= vector_norm(f) * std::sqrt(epsilon_of(f))).item<bool>());
}

}  // namespace numweft::linalg
