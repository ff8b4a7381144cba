#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "numweft/tensor.h"

namespace numweft {

/// `f`, traced once for each signature of its arguments and then replayed with fewer kernels. The
/// signature is their shapes, strides, dtypes and devices. Other arrays that `f` uses are read and
/// written where they are, at each call; whatever else it does happens only while it is traced.
NUMWEFT_API ArrayFunction compile(ArrayFunction f);

/// A function's work on fixed arrays.
class NUMWEFT_API Graph {
 public:
  /// Does the work on what the inputs hold now, and gives `outputs()`.
  const Tensors& replay() const;
  const Tensors& inputs() const;
  /// Each replay overwrites them. Before the first they are not set.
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

/// What `compile` keeps, for a language binding that has results besides arrays.
class NUMWEFT_API PlanCache {
 public:
  struct Results {
    Tensors arrays;
    /// Is kept with the plan, and given back by each replay.
    std::shared_ptr<const void> rest{};
  };
  using Body = std::function<Results(const Tensors&)>;

  PlanCache();
  /// Replays the plan for these arguments, after tracing `body` if there is none. Gives nothing,
  /// and has done none of the work, where the function has to be called plainly.
  std::optional<Results> replay(const Body& body, const Tensors& arguments) const;
  void clear() const;
  /// Whether this thread is tracing. A compiled function that it calls joins that trace.
  static bool is_tracing();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace detail
}  // namespace numweft
