#pragma once

// An iterative solver works in rounds. Each starts from the true residual, scaled to length 1, and
// finds a correction. So rounding in a method's own residual can never pass for success.

#include "base/function_ref.h"
#include "sparse/iterative/operators.h"

namespace numweft::sparse::linalg {

class Iteration {
 public:
  Iteration(std::string_view name, const LinearOperator& a, const Tensor& b,
            const SolveOptions& options, DType least_dtype = bool_);

  /// The product, in the dtype of the vectors.
  Tensor times(const LinearOperator& a, const Tensor& x) const;
  Tensor times(const std::optional<LinearOperator>& a, const Tensor& x) const {
    return a ? times(*a, x) : x;
  }
  Tensor times_a(const Tensor& x) const { return times(a_, x); }
  Tensor precondition(const Tensor& x) const { return times(m_, x); }

  const LinearOperator& a() const { return a_; }
  const std::optional<LinearOperator>& m() const { return m_; }
  DType dtype() const { return b_.dtype(); }
  bool is_traceable() const { return a_.is_traceable() && (!m_ || m_->is_traceable()); }
  /// How many steps are queued between checks of convergence. Each check leaves a GPU idle.
  int64_t steps_between_reads() const;
  int64_t maxiter() const { return maxiter_; }
  /// Converts a norm within a round, whose residual starts at 1, to one relative to the norm of b.
  double relative(double norm) const { return norm * residual_norm_ / b_norm_; }
  /// The solution, with a round's correction.
  Tensor corrected(const Tensor& correction) const { return x_ + correction * residual_norm_; }

  struct Round {
    Tensor correction;
    int64_t iterations;
    bool broke_down;
    bool is_last;
  };
  /// A round gets the residual, the norm that would be small enough, and the iterations so far.
  using Method = FunctionRef<Round(const Tensor& residual, double goal, int64_t done)>;
  Solution solve(Method method, bool reports_rounds = false);

 private:
  std::string_view name_;
  const SolveOptions& options_;
  Tensor b_;
  LinearOperator a_;
  std::optional<LinearOperator> m_;
  int64_t maxiter_;
  double b_norm_;
  Tensor x_;
  double residual_norm_ = 0;
};

/// A short-recurrence method such as CG, whose step maps a few state arrays to new ones. The first
/// is the residual. A step may overwrite an array that it no longer needs, which saves a copy.
struct Recurrence {
  struct Step {
    Tensors state;
    Tensor correction;
  };
  FunctionRef<Tensors(const Tensor& residual)> start;
  FunctionRef<Step(const Tensors& state)> step;
  bool is_traceable = true;
};
Solution solve_by(const Recurrence& recurrence, Iteration& iteration, const SolveOptions& options);

}  // namespace numweft::sparse::linalg
