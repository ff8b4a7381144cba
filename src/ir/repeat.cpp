#include "ir/repeat.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/locks.h"

namespace numweft::ir {
namespace {

/// Equal loops share one address, so that a program computes them once.
const Repetition& interned(Repetition repetition) {
  const auto by_content = [](const Repetition& a, const Repetition& b) {
    return std::tie(a.most, a.step.inputs, a.step.outputs, a.step.nodes) <
           std::tie(b.most, b.step.inputs, b.step.outputs, b.step.nodes);
  };
  static auto& all = *new std::set<Repetition, decltype(by_content)>;
  const auto lock = brief_lock(&all);
  return *all.insert(std::move(repetition)).first;
}

/// The most nodes that are evaluated for one element, if every loop runs to its limit.
double longest_path(const Formula& formula) {
  auto total = static_cast<double>(formula.nodes.size());
  for (const Node& node : formula.nodes) {
    if (node.op != Op::kRepeat) continue;
    const Repetition& repetition = Repetition::of(node.immediate);
    total += repetition.most * longest_path(repetition.step);
  }
  return total;
}

}  // namespace

bool is_compute_bound(const Formula& formula) {
  constexpr double kLongestLight = 160;
  return has_loop(formula) && longest_path(formula) > kLongestLight;
}

const Repetition& Repetition::of(uint64_t immediate) {
  return *std::bit_cast<const Repetition*>(immediate);
}

// The step is first emitted into the enclosing program, with placeholder inputs for the state, so
// that it can use any earlier value. Its nodes are then lifted out into a formula of their own, and
// the earlier values that it used become extra arguments.
Values repeat_steps(const Values& state, int most, FormulaBody step) {
  constexpr uint64_t kPastAllInputs = uint64_t{1} << 32;
  Builder& builder = *state[0].builder;
  const int first = builder.size();
  Values stand_ins;
  for (const Value x : state)
    stand_ins.push_back(builder.emit(Op::kInput, x.type(), {}, kPastAllInputs + builder.size()));
  const int first_own = builder.size();
  Values next = step(stand_ins);
  require(next.size() == state.size(), "a step gives the whole state");
  next[0] = next[0] & stand_ins[0];
  for (size_t i = 1; i < next.size(); ++i) next[i] = select(stand_ins[0], next[i], stand_ins[i]);

  std::set<int> own;
  std::vector<int> sources;
  for (const Value x : stand_ins) sources.push_back(x.id);
  Values arguments = state;
  std::vector<int> waiting;
  for (const Value x : next) waiting.push_back(x.id);
  while (!waiting.empty()) {
    const int id = waiting.back();
    waiting.pop_back();
    const Node& node = builder.node(id);
    if (id >= first_own || node.op == Op::kConstant) {
      if (own.insert(id).second) waiting.insert(waiting.end(), node.args.begin(), node.args.end());
    } else if (id < first && std::ranges::count(sources, id) == 0) {
      sources.push_back(id);
      arguments.push_back({&builder, id});
    }
  }

  std::vector<DType> types;
  for (const Value x : arguments) types.push_back(x.type());
  Formula lifted = make_plain_formula("step", types, [&](const Values& x) {
    std::map<int, Value> moved;
    for (size_t i = 0; i < x.size(); ++i) moved[sources[i]] = x[i];
    for (const int id : own) {
      const Node& node = builder.node(id);
      Values args;
      for (const int arg : node.args) args.push_back(moved.at(arg));
      moved[id] = x[0].builder->emit(node.op, node.type, args, node.immediate);
    }
    Values results;
    for (const Value y : next) results.push_back(moved.at(y.id));
    return results;
  });
  const Value loop = builder.emit(Op::kRepeat, int32, arguments,
                                  std::bit_cast<uint64_t>(&interned({std::move(lifted), most})));
  Values results;
  for (const Value x : state)
    results.push_back(builder.emit(Op::kResult, x.type(), {loop}, results.size()));
  return results;
}

}  // namespace numweft::ir
