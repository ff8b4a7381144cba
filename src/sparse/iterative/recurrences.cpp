// Krylov solvers with short recurrences, and stationary methods. The variables' names are those of
// "Templates for the Solution of Linear Systems" (Barrett and others, 1994), and for minres of
// Paige and Saunders (1975). A breakdown divides by zero, which shows in the residual.

#include "sparse/direct/triangle.h"
#include "sparse/implicit.h"
#include "sparse/iterative/iteration.h"

namespace numweft::sparse::linalg {
namespace {

using Step = Recurrence::Step;

template <size_t kCount>
std::array<Tensor, kCount> unpacked(const Tensors& state) {
  std::array<Tensor, kCount> arrays;
  std::ranges::copy(state, arrays.begin());
  return arrays;
}

Tensor number_like(const Tensor& x, double value) { return full({}, value, same_kind(x)); }
Tensor real_number_like(const Tensor& x, double value) {
  return full({}, value, {real_dtype(x.dtype()), x.device()});
}

/// A stationary iteration, in which each correction is `approximate_inverse` of the residual.
Solution stationary(Iteration& system, const SolveOptions& options,
                    const Product& approximate_inverse) {
  const auto start = [](const Tensor& r) { return Tensors{r}; };
  const auto step = [&](const Tensors& state) {
    const Tensor change = approximate_inverse(state[0]);
    return Step{{state[0] -= system.times_a(change)}, change};
  };
  return solve_by({start, step}, system, options);
}

/// The diagonal, divided by omega.
Tensor relaxed_diagonal(std::string_view name, const Iteration& system, double omega) {
  if (system.m()) fail<ValueError>("{}: takes no preconditioner", name);
  if (!(omega > 0 && omega < 2))
    fail<ValueError>("{}: omega is {}, but must be between 0 and 2", name, omega);
  return nonzero_diagonal(name, *system.a().matrix()) / omega;
}

}  // namespace

Solution cg(const LinearOperator& a, const Tensor& b, const SolveOptions& options) {
  if (is_followed(a, b)) return iterate_implicitly("cg", a, b, options, cg);
  Iteration system("cg", a, b, options);
  const auto start = [&](const Tensor& r) {
    const Tensor z = system.precondition(r);
    return Tensors{r, z, real_dot(r, z)};
  };
  const auto step = [&](const Tensors& state) {
    const auto [r, p, rho] = unpacked<3>(state);
    const Tensor q = system.times_a(p);
    const Tensor alpha = rho / real_dot(p, q);
    const Tensor next_r = r -= alpha * q;
    const Tensor z = system.precondition(next_r);
    const Tensor next_rho = real_dot(next_r, z);
    return Step{{next_r, z + next_rho / rho * p, next_rho}, alpha * p};
  };
  return solve_by({start, step}, system, options);
}

Solution cgs(const LinearOperator& a, const Tensor& b, const SolveOptions& options) {
  if (is_followed(a, b)) return iterate_implicitly("cgs", a, b, options, cgs, cgs);
  Iteration system("cgs", a, b, options);
  const auto start = [](const Tensor& r) { return Tensors{r, r, r, r, dot(r, r)}; };
  const auto step = [&](const Tensors& state) {
    const auto [r, shadow, u, p, rho] = unpacked<5>(state);
    const Tensor v = system.times_a(system.precondition(p));
    const Tensor alpha = rho / dot(shadow, v);
    const Tensor q = u - alpha * v;
    const Tensor u_hat = system.precondition(u + q);
    const Tensor next_r = r -= alpha * system.times_a(u_hat);
    const Tensor next_rho = dot(shadow, next_r);
    const Tensor beta = next_rho / rho;
    const Tensor next_u = next_r + beta * q;
    return Step{{next_r, shadow, next_u, next_u + beta * (q + beta * p), next_rho}, alpha * u_hat};
  };
  return solve_by({start, step}, system, options);
}

Solution bicgstab(const LinearOperator& a, const Tensor& b, const SolveOptions& options) {
  if (is_followed(a, b)) return iterate_implicitly("bicgstab", a, b, options, bicgstab, bicgstab);
  Iteration system("bicgstab", a, b, options);
  const auto start = [](const Tensor& r) { return Tensors{r, r, r, dot(r, r)}; };
  const auto step = [&](const Tensors& state) {
    const auto [r, shadow, p, rho] = unpacked<4>(state);
    const Tensor p_hat = system.precondition(p);
    const Tensor v = system.times_a(p_hat);
    const Tensor alpha = rho / dot(shadow, v);
    const Tensor s = r - alpha * v;
    const Tensor s_hat = system.precondition(s);
    const Tensor t = system.times_a(s_hat);
    // If the first half of the step was exact, t is zero, and omega must not become NaN.
    const Tensor squared = real_dot(t, t);
    const Tensor omega = where(squared == 0, 0, dot(t, s) / squared);
    const Tensor next_r = subtract(s, omega * t, {r});
    const Tensor next_rho = dot(shadow, next_r);
    const Tensor beta = next_rho / rho * (alpha / omega);
    return Step{{next_r, shadow, next_r + beta * (p - omega * v), next_rho},
                alpha * p_hat + omega * s_hat};
  };
  return solve_by({start, step}, system, options);
}

Solution minres(const LinearOperator& a, const Tensor& b, const SolveOptions& options,
                double shift) {
  if (is_followed(a, b)) {
    return iterate_implicitly("minres", a, b, options,
                              [shift](const auto&... system) { return minres(system..., shift); });
  }
  const auto shifted = [&](const Tensor& x) { return a(x) - shift * x; };
  Iteration system(
      "minres",
      shift == 0 ? a
                 : LinearOperator(
                       a.shape(), shifted,
                       {.dtype = a.dtype(), .device = a.device(), .traceable = a.is_traceable()}),
      b, options);
  // The state holds the Lanczos vectors u, the preconditioned one y, and the search directions w.
  const auto start = [&](const Tensor& r) {
    const Tensor y = system.precondition(r);
    const Tensor beta = sqrt(real_dot(r, y));
    const Tensor none = zeros_like(r);
    const Tensor zero = real_number_like(r, 0);
    const Tensor one = real_number_like(r, 1);
    return Tensors{r, none, r, y, none, none, one, beta, zero, zero, beta, -one, zero};
  };
  const auto step = [&](const Tensors& state) {
    const auto [r, old_u, u, y, old_w, w, old_beta, beta, delta_bar, epsilon, phi_bar, c, s] =
        unpacked<13>(state);
    const Tensor v = y / beta;
    const Tensor image = system.times_a(v) - beta / old_beta * old_u;
    const Tensor alpha = real_dot(v, image);
    const Tensor next_u = image - alpha / beta * u;
    const Tensor next_y = system.precondition(next_u);
    const Tensor next_beta = sqrt(real_dot(next_u, next_y));
    const Tensor gamma_bar = s * delta_bar - c * alpha;
    const Tensor gamma = hypot(gamma_bar, next_beta);
    const Tensor next_c = gamma_bar / gamma;
    const Tensor next_s = next_beta / gamma;
    const Tensor phi = next_c * phi_bar;
    const Tensor next_w = (v - epsilon * old_w - (c * delta_bar + s * alpha) * w) / gamma;
    return Step{{next_s * next_s * r - phi / gamma * next_u, u, next_u, next_y, w, next_w, beta,
                 next_beta, -c * next_beta, s * next_beta, next_s * phi_bar, next_c, next_s},
                phi * next_w};
  };
  return solve_by({start, step}, system, options);
}

Solution qmr(const LinearOperator& a, const Tensor& b, const SolveOptions& options,
             const std::optional<LinearOperator>& m2) {
  if (is_followed(a, b)) {
    // Transposing a system swaps the sides of its two preconditioners.
    const auto adjoint = [m2](const LinearOperator& matrix, const Tensor& right, SolveOptions own) {
      const std::optional<LinearOperator> left = own.M;
      own.M = m2 ? std::optional(m2->adjoint()) : std::nullopt;
      return qmr(matrix, right, own, left);
    };
    return iterate_implicitly(
        "qmr", a, b, options, [m2](const auto&... system) { return qmr(system..., m2); }, adjoint);
  }
  Iteration system("qmr", a, b, options, m2 && is_complex(m2->dtype()) ? complex64 : bool_);
  const auto adjoint_of = [&](const std::optional<LinearOperator>& m) {
    return m ? std::optional(prepared("qmr", m->adjoint(), system.dtype())) : std::nullopt;
  };
  const auto right =
      m2 ? std::optional(prepared_beside("qmr", "M2", *m2, a, system.dtype())) : std::nullopt;
  const auto a_adjoint = adjoint_of(system.a());
  const auto left_adjoint = adjoint_of(system.m());
  const auto right_adjoint = adjoint_of(right);
  const auto length = [](const Tensor& x) { return sqrt(real_dot(x, x)); };

  // v, y, w and z are not yet divided by their lengths rho and xi.
  const auto start = [&](const Tensor& r) {
    const Tensor y = system.precondition(r);
    const Tensor z = system.times(right_adjoint, r);
    const Tensor none = zeros_like(r);
    return Tensors{r,
                   r,
                   y,
                   r,
                   z,
                   none,
                   none,
                   none,
                   none,
                   length(y),
                   length(z),
                   number_like(r, 1),
                   real_number_like(r, 0),
                   real_number_like(r, 1),
                   number_like(r, -1)};
  };
  const auto step = [&](const Tensors& state) {
    const auto [r, v, y, w, z, p, q, d, s, rho, xi, epsilon, theta, gamma, eta] =
        unpacked<15>(state);
    const Tensor delta = dot(z, y) / (rho * xi);
    const Tensor next_p = system.times(right, y / rho) - xi * delta / epsilon * p;
    const Tensor next_q =
        system.times(left_adjoint, z / xi) - rho * conjugated(delta / epsilon) * q;
    const Tensor image = system.times_a(next_p);
    const Tensor next_epsilon = dot(next_q, image);
    const Tensor beta = next_epsilon / delta;
    const Tensor next_v = image - beta / rho * v;
    const Tensor next_w = system.times(a_adjoint, next_q) - conjugated(beta) / xi * w;
    const Tensor next_y = system.precondition(next_v);
    const Tensor next_z = system.times(right_adjoint, next_w);
    const Tensor next_rho = length(next_y);
    const Tensor next_theta = next_rho / (gamma * abs(beta));
    const Tensor next_gamma = 1 / hypot(next_theta, 1);
    const Tensor next_eta = -eta * rho / beta * square(next_gamma / gamma);
    const Tensor kept = square(theta * next_gamma);
    const Tensor next_d = next_eta * next_p + kept * d;
    const Tensor next_s = next_eta * image + kept * s;
    return Step{{r -= next_s, next_v, next_y, next_w, next_z, next_p, next_q, next_d, next_s,
                 next_rho, length(next_z), next_epsilon, next_theta, next_gamma, next_eta},
                next_d};
  };
  return solve_by({start, step, !right || right->is_traceable()}, system, options);
}

Solution jacobi(const Array& a, const Tensor& b, const SolveOptions& options, double omega) {
  if (is_followed(a, b)) {
    const auto method = [omega](const LinearOperator& matrix, const auto&... rest) {
      return jacobi(*matrix.matrix(), rest..., omega);
    };
    return iterate_implicitly("jacobi", a, b, options, method, method);
  }
  Iteration system("jacobi", a, b, options);
  const Tensor diagonal = relaxed_diagonal("jacobi", system, omega);
  return stationary(system, options, [&](const Tensor& r) { return r / diagonal; });
}

Solution sor(const Array& a, const Tensor& b, const SolveOptions& options, double omega) {
  if (is_followed(a, b)) {
    const auto method = [omega](const LinearOperator& matrix, const auto&... rest) {
      return sor(*matrix.matrix(), rest..., omega);
    };
    return iterate_implicitly("sor", a, b, options, method, method);
  }
  Iteration system("sor", a, b, options);
  const Triangle sweep(strict_triangle(*system.a().matrix(), true),
                       relaxed_diagonal("sor", system, omega), true);
  return stationary(system, options, [&](const Tensor& r) { return sweep.solve("sor", r); });
}

}  // namespace numweft::sparse::linalg
