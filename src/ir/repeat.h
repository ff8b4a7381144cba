#pragma once

// Loops in formulas, for series, iterations and rejection sampling. Each element stops by itself: a
// GPU's thread leaves the loop, and the CPU goes on with a block until all its elements have
// stopped. A loop cannot be differentiated, so a formula that contains one needs a custom
// derivative.

#include <algorithm>
#include <array>
#include <tuple>

#include "ir/arithmetic.h"
#include "ir/formula.h"

namespace numweft::ir {

/// What the immediate of a kRepeat points to. It lives for ever.
struct Repetition {
  /// The loop's body. It maps the state, followed by the node's other arguments, to the next state,
  /// and leaves a state that has stopped unchanged.
  Formula step;
  int most;

  static const Repetition& of(uint64_t immediate);
};

/// Applies `step` to `state` at most `most` times, and returns the final state. The state's first
/// value is a bool that says whether to go on. It is still true at the end if `most` steps were not
/// enough.
Values repeat_steps(const Values& state, int most, FormulaBody step);

/// Like `repeat_steps`, for a `step` that takes each value of the state as a separate parameter.
template <size_t kCount, class Step>
std::array<Value, kCount> repeat(const Value (&state)[kCount], int most, const Step& step) {
  const auto as_array = [](const Values& values) {
    std::array<Value, kCount> array;
    std::copy_n(values.begin(), kCount, array.begin());
    return array;
  };
  return as_array(repeat_steps({state, state + kCount}, most, [&](const Values& now) -> Values {
    return std::apply(step, as_array(now));
  }));
}

/// A lazy `select`: `compute` is skipped for a GPU thread, or a CPU block, in which `condition` is
/// false throughout.
inline Value where_needed(Value condition, FunctionRef<Value()> compute, Value otherwise) {
  return repeat_steps({condition, otherwise}, 1,
                      [&](const Values& state) { return Values{state[0], compute()}; })[1];
}

inline bool has_loop(const Formula& formula) {
  return std::ranges::count(formula.nodes, Op::kRepeat, &Node::op) > 0;
}

/// Whether the formula has loops, other than a few short `where_needed` branches. Such a formula is
/// compute-bound, and each inlined copy of it is slow to compile.
bool is_compute_bound(const Formula& formula);

/// Whether it is a function such as exp, which takes many instructions.
inline bool is_elementary(const Node& node) {
  return node.op == Op::kFunction && static_cast<Function>(node.immediate) > Function::rint;
}

}  // namespace numweft::ir
