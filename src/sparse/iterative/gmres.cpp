// Flexible GMRES (Saad, 1993), to whose directions LGMRES adds earlier corrections (Baker, Jessup
// and Manteuffel, 2005).

#include <cmath>
#include <deque>

#include "sparse/implicit.h"
#include "sparse/iterative/iteration.h"

namespace numweft::sparse::linalg {
namespace {

class Cycles {
 public:
  Cycles(Iteration& system, const GmresOptions& options) : system_(system), options_(options) {}

  Iteration::Round run(const Tensor& residual, double goal, int64_t done) {
    const int64_t size = residual.size();
    const int64_t inner = std::min(*options_.restart, size);
    const int64_t most = std::min({inner + std::ssize(corrections_), size, inner_left_});
    const CreationOptions kind = same_kind(residual);
    basis_ = empty({most + 1, size}, kind);
    directions_ = system_.m() || most > inner ? empty({most, size}, kind) : basis_;
    columns_ = zeros({most, most + 1}, kind);
    null_vector_ = eye(1, most + 1, {0, kind.dtype, kind.device})[0];
    copyto(basis_[0], residual);

    // The steps up to convergence or breakdown. More may have been queued, and are ignored.
    int64_t used = 0;
    bool broke_down = false;
    bool is_met = false;
    double squares = 1;
    for (int64_t taken = 0; taken < most && !broke_down && !is_met;) {
      allow_interruption();
      const int64_t end =
          std::min(taken + std::min<int64_t>(system_.steps_between_reads(), 5), most);
      for (; taken < end; ++taken)
        extend(taken,
               taken < inner ? system_.precondition(basis_[taken]) : corrections_[taken - inner]);
      const Tensor fresh = null_vector_[Slice{used + 1, taken + 1}].to_device(Device());
      for (const std::complex<double> element : fresh.to_vector<std::complex<double>>()) {
        squares += std::norm(element);
        broke_down = std::isnan(squares);
        if (broke_down) break;
        ++used;
        const double norm = 1 / std::sqrt(squares);
        if (options_.residual_callback) options_.residual_callback(system_.relative(norm));
        is_met = norm <= goal;
        if (is_met) break;
      }
    }
    inner_left_ -= used;
    const Tensor correction = used == 0 ? zeros_like(residual) : best_of(used);
    if (*options_.outer_k > 0 && used > 0) {
      corrections_.push_front(correction / norm_of(correction));
      if (std::ssize(corrections_) > *options_.outer_k) corrections_.pop_back();
    }
    return {correction, 1, broke_down, done + 1 == system_.maxiter() || inner_left_ == 0};
  }

 private:
  /// One Arnoldi step. It also extends the left null vector of H, whose first element is 1. The
  /// least residual norm is one over that vector's length, so no Givens rotations are needed.
  void extend(int64_t j, const Tensor& direction) const {
    copyto(directions_[j], direction);
    const Tensor earlier = basis_[Slice{0, j + 1}];
    Tensor w = system_.times_a(direction);
    Tensor parts = project_out(earlier, w, w);
    parts = add(parts, project_out(earlier, w, w), {columns_[{j, Slice{0, j + 1}}]});
    const Tensor length = norm_of(w);
    copyto(columns_[{j, j + 1}], length);
    divide(w, length, {basis_[j + 1]});
    // A zero length means an exact solution, which infinity signals. Complex division by zero would
    // give NaN, which signals a breakdown.
    const Tensor sum = (null_vector_[Slice{0, j + 1}] * parts).sum();
    copyto(null_vector_[j + 1], where((length == 0) & (sum != 0), INFINITY, -sum / length));
  }

  /// The combination of the first `count` directions that minimises the residual.
  Tensor best_of(int64_t count) const {
    const auto [q, r] = dense::qr(columns_[{Slice{0, count}, Slice{0, count + 1}}].T());
    // If rounding has made R singular, the correction is poor, which the caller's true residual
    // shows.
    const Tensor zero_pivots = eye(count, count, {0, bool_, r.device()}) & (r == 0);
    const Tensor weights = dense::solve_triangular(where(zero_pivots, 1, r), conjugated(q[0]));
    return numweft::matmul(weights, directions_[Slice{0, count}]);
  }

  Iteration& system_;
  const GmresOptions& options_;
  int64_t inner_left_ = options_.max_inner.value_or(INT64_MAX);
  std::deque<Tensor> corrections_;
  Tensor basis_;
  Tensor directions_;
  /// Each row is a column of the Hessenberg matrix H.
  Tensor columns_;
  Tensor null_vector_;
};

Solution solve_in_cycles(const char* name, const LinearOperator& a, const Tensor& b,
                         const SolveOptions& options, GmresOptions cycle, int64_t usual_restart,
                         int64_t usual_outer_k) {
  cycle.restart = cycle.restart.value_or(usual_restart);
  cycle.outer_k = cycle.outer_k.value_or(usual_outer_k);
  if (*cycle.restart < 1 || cycle.max_inner.value_or(1) < 1)
    fail<ValueError>("{}: the inner iterations must be 1 or more", name);
  if (*cycle.outer_k < 0)
    fail<ValueError>("{}: outer_k is {}, but must be 0 or more", name, *cycle.outer_k);
  if (is_followed(a, b)) {
    const auto method = [=](const LinearOperator& matrix, const Tensor& right,
                            const SolveOptions& own) {
      return solve_in_cycles(name, matrix, right, own, cycle, 0, 0);
    };
    GmresOptions silent = cycle;
    silent.residual_callback = {};
    return iterate_implicitly(name, a, b, options, method, [=](const auto&... system) {
      return solve_in_cycles(name, system..., silent, 0, 0);
    });
  }
  Iteration system(name, a, b, options);
  Cycles cycles(system, cycle);
  return system.solve([&](const Tensor& residual, double goal,
                          int64_t done) { return cycles.run(residual, goal, done); },
                      true);
}

}  // namespace

Solution gmres(const LinearOperator& a, const Tensor& b, const SolveOptions& options,
               const GmresOptions& cycle) {
  return solve_in_cycles("gmres", a, b, options, cycle, 20, 0);
}

Solution lgmres(const LinearOperator& a, const Tensor& b, const SolveOptions& options,
                const GmresOptions& cycle) {
  return solve_in_cycles("lgmres", a, b, options, cycle, 30, 3);
}

}  // namespace numweft::sparse::linalg
