#include "ir/usual_case.h"

#include <algorithm>

#include "ir/arithmetic.h"

namespace numweft::ir {
namespace {

// Immediates of kUniform.
constexpr uint64_t kUsuallyTrue = 1;
constexpr uint64_t kGuard = 2;

bool is_tagged(const Node& node) {
  return node.op == Op::kUniform && node.immediate == kUsuallyTrue;
}

/// The node in another program. A scale that has become the constant 1 costs no multiplication.
Value emit_folded(const Node& node, const Values& args, Builder& builder) {
  if (node.op == Op::kMultiply) {
    const int one = builder.constant(node.type, 1).id;
    if (args[0].id == one) return args[1];
    if (args[1].id == one) return args[0];
  }
  return builder.emit(node.op, node.type, args, node.immediate);
}

Formula specialized(const Formula& formula) {
  Formula usual = make_plain_formula(formula.name, formula.inputs, [&](const Values& x) {
    Builder& builder = *x[0].builder;
    Values values;
    Values guards;
    for (const Node& node : formula.nodes) {
      Values args;
      for (const int arg : node.args) args.push_back(values[arg]);
      if (is_tagged(node)) guards.push_back(builder.emit(Op::kUniform, bool_, args, kGuard));
      values.push_back(node.op == Op::kInput ? x[node.immediate]
                       : is_tagged(node)     ? builder.constant(bool_, true)
                                             : emit_folded(node, args, builder));
    }
    Values results;
    for (const int id : formula.outputs) results.push_back(values[id]);
    results.insert(results.end(), guards.begin(), guards.end());
    return results;
  });
  // The guards were outputs only so that their nodes would be kept.
  usual.outputs.resize(formula.outputs.size());
  return usual;
}

}  // namespace

Value usually(Value condition) {
  return condition.builder->emit(Op::kUniform, bool_, {condition}, kUsuallyTrue);
}

const Formula* usual_case(const Formula& formula) {
  if (std::ranges::none_of(formula.nodes, is_tagged)) return nullptr;
  return &formula.derived.get(MemoKey("usual case"), [&] { return specialized(formula); });
}

bool is_guard(const Node& node) { return node.op == Op::kUniform && node.immediate == kGuard; }

}  // namespace numweft::ir
