#include "sparse/iterative/iteration.h"

#include <cmath>

#include <cstdlib>
#include "core/backend.h"
#include "numweft/compile.h"

namespace numweft::sparse::linalg {
namespace {

constexpr int64_t kBreakdown = -10;

Tensor as_vector(std::string_view name, std::string_view role, const Tensor& x,
                 const LinearOperator& a) {
  const int64_t size = a.shape()[0];
  if (x.shape() != Dims{size} && x.shape() != Dims{size, 1})
    fail<ValueError>("{}: {} has shape {}, and A has {}", name, role, x.shape(), a.shape());
  require_device(name, a.device(), x.device());
  return constant(name, x).reshape({size});
}

DType dtype_for(std::string_view name, const LinearOperator& a, const Tensor& b,
                const SolveOptions& options, DType dtype) {
  // A preconditioner or a first guess may be of any precision, but its imaginary part counts.
  const auto kind = [](DType other) { return is_complex(other) ? complex64 : bool_; };
  for (const DType other : {a.dtype(), b.dtype(), kind(options.M ? options.M->dtype() : bool_),
                            kind(options.x0 ? options.x0->dtype() : bool_)})
    dtype = promote(name, dtype, compute_dtype(other));
  return float_for(dtype);
}

/// Runs the steps of a recurrence on fixed buffers, so that a step can be captured as a graph.
/// After convergence or breakdown, further steps leave the correction alone, so the host need not
/// check after each.
class Stepper {
 public:
  enum Verdict : uint8_t { kGoing, kMet, kBroken, kVerdicts = 4 };
  static constexpr int64_t kMostSteps = INT32_MAX / kVerdicts;

  Stepper(const Recurrence& recurrence, bool traces) : recurrence_(recurrence), traces_(traces) {}

  void start(const Tensor& residual, double goal) {
    const Tensors first = recurrence_.start(residual);
    if (state_.empty()) {
      for (const Tensor& x : first) state_.push_back(empty(x.shape(), same_kind(x)));
      correction_ = empty(residual.shape(), same_kind(residual));
      goal_squared_ = empty({}, {real_dtype(residual.dtype()), residual.device()});
      progress_ = empty({}, {int32, residual.device()});
    }
    for (size_t i = 0; i < first.size(); ++i) copyto(state_[i], first[i]);
    copyto(correction_, 0);
    copyto(goal_squared_, goal * goal);
    copyto(progress_, 0);
  }

  void step() {
    if (!traces_) return advance();
    const auto body = [&](const Tensors& /*none*/) {
      advance();
      return Tensors{};
    };
    if (!graph_) graph_ = capture(body, {});
    graph_->replay();
  }

  const Tensor& correction() const { return correction_; }
  /// The number of steps that took effect, as `quot`, and the `Verdict`, as `rem`.
  std::div_t progress() const { return std::div(progress_.item<int32_t>(), kVerdicts); }

 private:
  void advance() const {
    auto [next, change] = recurrence_.step(state_);
    const Tensor squared = real_dot(next[0], next[0]);
    const Tensor is_going = (progress_ & (kVerdicts - 1)) == int{kGoing};
    const Tensor is_sound = isfinite(squared);
    copyto(correction_, where(is_going & is_sound, correction_ + change, correction_));
    const Tensor gain = where(
        is_sound, where(squared <= goal_squared_, kVerdicts + kMet, int{kVerdicts}), int{kBroken});
    copyto(progress_, progress_ + converted(where(is_going, gain, 0), int32));
    // A new array that aliases an earlier slot of the state would be overwritten before its turn,
    // so it is copied first.
    for (size_t i = 0; i < next.size(); ++i) {
      const auto is_it = [&](const Tensor& old) { return may_overlap(old, next[i]); };
      if (std::any_of(state_.begin(), state_.begin() + i, is_it)) next[i] = next[i].copy();
    }
    for (size_t i = 0; i < next.size(); ++i) copyto(state_[i], next[i]);
  }

  const Recurrence& recurrence_;
  bool traces_;
  Tensors state_;
  Tensor correction_;
  Tensor goal_squared_;
  Tensor progress_;
  std::optional<Graph> graph_;
};

}  // namespace

Iteration::Iteration(std::string_view name, const LinearOperator& a, const Tensor& b,
                     const SolveOptions& options, DType least_dtype)
    : name_(name),
      options_(options),
      b_(converted(as_vector(name, "b", b, a), dtype_for(name, a, b, options, least_dtype))),
      a_(prepared(name, a, dtype())),
      maxiter_(options.maxiter.value_or(std::max<int64_t>(10 * b_.size(), 1))),
      b_norm_(number_in(norm_of(b_))) {
  require_square(name, a.shape());
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    fail<ValueError>("{}: rtol is {} and atol is {}, but each must be 0 or more", name,
                     options.rtol, options.atol);
  }
  if (maxiter_ < 1) fail<ValueError>("{}: maxiter is {}, but must be 1 or more", name, maxiter_);
  if (!std::isfinite(b_norm_)) fail<ValueError>("{}: b has an infinity or NaN", name);
  if (options.M) m_ = prepared_beside(name, "M", *options.M, a, dtype());
  const Tensor guess = options.x0 ? as_vector(name, "x0", *options.x0, a) : b_;
  x_ = options.x0 && b_norm_ > 0 ? guess.astype(dtype()) : zeros_like(b_);
}

Tensor Iteration::times(const LinearOperator& a, const Tensor& x) const {
  const Tensor y = a(x);
  if (is_complex(y.dtype()) && !is_complex(dtype()))
    fail<TypeError>("{}: an operator of {} gave {}; state its dtype", name_, a.dtype(), y.dtype());
  return Tracer::active() != nullptr ? converted(y, dtype())
                                     : constant(name_, converted(y, dtype()));
}

int64_t Iteration::steps_between_reads() const {
  return !capabilities_of(b_).queues_work ? 1 : m_ ? 4 : 16;
}

Solution Iteration::solve(Method method, bool reports_rounds) {
  const double tolerance = std::max(options_.atol, options_.rtol * b_norm_);
  const double epsilon = finfo(dtype()).eps;
  Tensor residual = options_.x0 ? b_ - times_a(x_) : b_;
  residual_norm_ = number_in(norm_of(residual));
  if (!std::isfinite(residual_norm_)) fail<ValueError>("{}: A @ x0 has an infinity or NaN", name_);
  int64_t done = 0;
  // Later rounds aim at half the tolerance, since a round that fell just short would do so again.
  for (double margin = 1; residual_norm_ > tolerance; margin = 0.5) {
    const Round round = method(residual / residual_norm_,
                               std::max(margin * tolerance / residual_norm_, epsilon), done);
    done += round.iterations;
    const Tensor x = corrected(round.correction);
    residual = b_ - times_a(x);
    const double norm = number_in(norm_of(residual));
    const bool is_better = norm < residual_norm_;
    if (is_better || (round.is_last && std::isfinite(norm))) {
      x_ = x;
      residual_norm_ = norm;
    }
    if (reports_rounds && options_.callback) options_.callback(x_.copy());
    if (residual_norm_ > tolerance && (round.is_last || !is_better)) {
      const bool is_broken = round.broke_down || !std::isfinite(norm);
      return {x_, is_broken ? kBreakdown : std::max<int64_t>(done, 1), done, residual_norm_};
    }
  }
  return {x_, 0, done, residual_norm_};
}

Solution solve_by(const Recurrence& recurrence, Iteration& iteration, const SolveOptions& options) {
  Stepper stepper(recurrence, recurrence.is_traceable && iteration.is_traceable());
  const int64_t batch = options.callback ? 1 : iteration.steps_between_reads();
  return iteration.solve([&](const Tensor& residual, double goal, int64_t done) {
    stepper.start(residual, goal);
    const int64_t left = iteration.maxiter() - done;
    const int64_t most = std::min(left, Stepper::kMostSteps);
    for (int64_t taken = 0;;) {
      allow_interruption();
      for (const int64_t end = std::min(taken + batch, most); taken < end; ++taken) stepper.step();
      const std::div_t progress = stepper.progress();
      const bool broke_down = progress.rem == Stepper::kBroken;
      if (options.callback && !broke_down)
        options.callback(iteration.corrected(stepper.correction()));
      if (progress.rem != Stepper::kGoing || taken == most)
        return Iteration::Round{stepper.correction(), progress.quot, broke_down,
                                progress.quot == left};
    }
  });
}

}  // namespace numweft::sparse::linalg
