#pragma once

// Loops in formulas, for series, iterations and rejection. Each element stops by itself: a GPU's
// thread leaves the loop, and the CPU goes on with a block until all its elements have stopped. A
// loop has no derivative, so a formula that has one states its own.

#include <array>
#include <tuple>

#include "ir/arithmetic.h"
#include "ir/formula.h"

namespace numweft::ir {

/// What the immediate of a kRepeat points to. It lives for ever.
struct Repetition {
  /// From the state, and then the node's other arguments, to the next state. It leaves a state that
  /// has stopped as it is.
  Formula step;
  int most;

  static const Repetition& of(uint64_t immediate);
};

/// The first value of the state is a bool that says whether to go on. It is still true at the end
/// if `most` steps were not enough.
Values repeat_steps(const Values& state, int most, FormulaBody step);

/// The same, for a `step` that has a parameter for each value.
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

/// A `select` that computes its first choice only where it may be taken.
inline Value where_needed(Value condition, FunctionRef<Value()> compute, Value otherwise) {
  return repeat_steps({condition, otherwise}, 1,
                      [&](const Values& state) { return Values{state[0], compute()}; })[1];
}

inline bool has_loop(const Formula& formula) {
  return std::ranges::count(formula.nodes, Op::kRepeat, &Node::op) > 0;
}

/// Whether it has loops, other than a few short choices. Arithmetic then bounds it, and each copy
/// of it is slow to compile.
bool is_heavy(const Formula& formula);

}  // namespace numweft::ir
