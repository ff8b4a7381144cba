#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "numweft/tensor.h"

namespace numweft {

struct CompileOptions {
  /// If true, a function that cannot be compiled is a ValueError. Otherwise it is called without a
  /// plan.
  bool strict = false;
};

/// What `compile` gives. Its copies share their plans.
class NUMWEFT_API CompiledFunction : public ArrayFunction {
 public:
  using ArrayFunction::operator=;

  /// How often the function has been traced.
  int64_t traces() const;
  /// The kernels that a call on these arguments would run, or why it has no plan, and why the last
  /// trace was needed. It traces the function if a call would, but does none of its work.
  std::string explain(const Tensors& arguments) const;

  // For the library's own use.
  struct State;
  explicit CompiledFunction(std::shared_ptr<const State> state);

 private:
  std::shared_ptr<const State> state_;
};

/// `f`, traced once for each signature of its arguments and then replayed with fewer kernels. The
/// signature is their shapes, strides, dtypes and devices. Other arrays that `f` uses are read and
/// written where they are, at each call; whatever else it does happens only while it is traced.
NUMWEFT_API CompiledFunction compile(ArrayFunction f, const CompileOptions& options = {});

/// A function's work, captured on fixed input and output arrays, and ready to be replayed.
class NUMWEFT_API Graph {
 public:
  /// Does the work on what the inputs hold now, and gives `outputs()`.
  const Tensors& replay() const;
  const Tensors& inputs() const;
  /// Each replay overwrites these arrays. Their elements are not set before the first replay.
  const Tensors& outputs() const;

  // For the library's own use.
  struct State;
  explicit Graph(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// Traces `f`, without doing its work.
NUMWEFT_API Graph capture(const ArrayFunction& f, const Tensors& inputs);

namespace detail {

/// The cache of traced plans behind `compile`, for a language binding whose functions return more
/// than arrays.
class NUMWEFT_API PlanCache {
 public:
  struct Results {
    Tensors arrays;
    /// The binding's other results. They are stored with the plan, and returned by each replay.
    std::shared_ptr<const void> rest{};
  };
  using Body = std::function<Results(const Tensors&)>;

  PlanCache();
  /// Replays the plan for these arguments, after tracing `body` if there is none. Gives nothing,
  /// and has done none of the work, where the function has to be called plainly. It then sets
  /// `obstacle` to the reason, which follows "the function", unless this thread is tracing, or
  /// `body` is empty and a trace is needed.
  std::optional<Results> replay(const Body& body, const Tensors& arguments,
                                std::string& obstacle) const;
  /// What `replay` would do, as text. It traces `body` if that would, but runs nothing.
  std::string describe(const Body& body, const Tensors& arguments) const;
  int64_t traces() const;
  /// Why the latest trace was needed. It is empty for the first.
  std::string cause_of_last_trace() const;
  void clear() const;
  /// Whether this thread is tracing. A compiled function that it calls joins that trace.
  static bool is_tracing();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A 0-d array of the function that is being traced, which each replay takes from `source` before
/// it does any work.
NUMWEFT_API Tensor feed(DType dtype, Device device, std::function<Tensor()> source);
/// Whether the function that is being traced has computed both arrays in the same way.
NUMWEFT_API bool have_same_values(const Tensor& a, const Tensor& b);

}  // namespace detail
}  // namespace numweft
