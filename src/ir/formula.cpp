#include "ir/formula.h"

#include <algorithm>

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "ir/liveness.h"

namespace numweft::ir {

bool Formula::is_identity() const {
  if (inputs.size() != outputs.size()) return false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Node& output = nodes[outputs[i]];
    if (output.op != Op::kInput || output.immediate != i) return false;
  }
  return true;
}

std::vector<bool> Formula::uniform_nodes() const {
  std::vector<bool> uniform;
  for (const Node& node : nodes) {
    const auto is_uniform = [&](int arg) -> bool { return uniform[arg]; };
    const auto is_fixed = [&](int arg) { return uniform[arg] || nodes[arg].op == Op::kConstant; };
    uniform.push_back(
        reduces_row(node.op) || node.op == Op::kUniform ||
        (std::ranges::any_of(node.args, is_uniform) && std::ranges::all_of(node.args, is_fixed)));
  }
  return uniform;
}

Values Formula::emit_nodes(Builder& builder, const Values& arguments, Values known) const {
  require(arguments.size() == inputs.size(), "a formula gets all of its inputs");
  known.resize(nodes.size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    if (known[id].exists()) continue;
    if (node.op == Op::kInput) {
      known[id] = arguments[node.immediate];
      require(known[id].type() == node.type, "a formula's inputs have its types");
      continue;
    }
    Values args;
    for (const int arg : node.args) args.push_back(known[arg]);
    known[id] = builder.emit(node.op, node.type, args, node.immediate);
  }
  return known;
}

Values Formula::operator()(Builder& builder, const Values& arguments) const {
  if (annotated && builder.keeps_custom_derivatives()) return (*annotated)(builder, arguments);
  const Values values = emit_nodes(builder, arguments);
  Values results;
  for (const int output : outputs) results.push_back(values[output]);
  return results;
}

namespace {

Formula build(std::string_view name, const std::vector<DType>& inputs, FormulaBody body,
              bool keeps_custom_derivatives) {
  Builder builder(keeps_custom_derivatives);
  Values arguments;
  for (const DType type : inputs) {
    arguments.push_back(builder.emit(Op::kInput, type, {}, arguments.size()));
  }
  Formula formula{std::string(name), inputs, {}, {}};
  for (const Value result : body(arguments)) formula.outputs.push_back(result.id);
  std::vector<int> kept = formula.outputs;
  formula.nodes = builder.live_nodes(kept);
  // A formula that has folded to a constant keeps one input node, because `part_of` needs an input
  // to give each kernel an operand.
  if (!inputs.empty() && std::ranges::count(formula.nodes, Op::kInput, &Node::op) == 0) {
    kept = formula.outputs;
    kept.push_back(arguments[0].id);
    formula.nodes = builder.live_nodes(kept);
    kept.pop_back();
  }
  formula.outputs = std::move(kept);
  return formula;
}

}  // namespace

Formula make_plain_formula(std::string_view name, const std::vector<DType>& inputs,
                           FormulaBody body) {
  return build(name, inputs, body, false);
}

Formula make_formula(std::string_view name, const std::vector<DType>& inputs, FormulaBody body) {
  Formula whole = build(name, inputs, body, true);
  if (std::ranges::count(whole.nodes, Op::kCustomDerivative, &Node::op) == 0) return whole;
  Formula plain =
      build(name, inputs, [&](const Values& x) { return whole(*x[0].builder, x); }, false);
  plain.annotated = std::make_shared<const Formula>(std::move(whole));
  return plain;
}

Part part_of(const Formula& whole, std::string_view name, const std::vector<int>& outputs,
             const std::vector<bool>& is_given) {
  const std::vector<bool> is_needed = liveness(whole.nodes, outputs, is_given);
  Part part;
  for (int id = 0; id < std::ssize(whole.nodes); ++id) {
    const bool is_source = whole.nodes[id].op == Op::kInput || (!is_given.empty() && is_given[id]);
    if (is_needed[id] && is_source) part.sources.push_back(id);
  }
  // A kernel has to have an operand, even for a constant.
  if (part.sources.empty()) {
    const auto input = std::ranges::find(whole.nodes, Op::kInput, &Node::op);
    require(input != whole.nodes.end(), "a formula has an input");
    part.sources.push_back(static_cast<int>(input - whole.nodes.begin()));
  }
  std::vector<DType> inputs;
  for (const int id : part.sources) inputs.push_back(whole.nodes[id].type);
  part.formula = make_formula(name, inputs, [&](const Values& x) {
    // Give the nodes that are not needed an arbitrary value, so that `emit_nodes` skips them.
    Values known(whole.nodes.size());
    for (size_t id = 0; id < known.size(); ++id) known[id] = is_needed[id] ? Value() : x[0];
    for (size_t i = 0; i < x.size(); ++i) known[part.sources[i]] = x[i];
    known = whole.emit_nodes(*x[0].builder, Values(whole.inputs.size()), known);
    Values results;
    for (const int id : outputs) results.push_back(known[id]);
    return results;
  });
  return part;
}

Formula with_input_first(const Formula& formula, int input) {
  std::vector<DType> inputs = formula.inputs;
  std::swap(inputs[0], inputs[input]);
  return make_formula(formula.name, inputs, [&](Values x) {
    std::swap(x[0], x[input]);
    return formula(*x[0].builder, x);
  });
}

const Formula& cast_formula(DType from, DType to) {
  static MemoTable<Formula> formulas;
  return formulas.get(MemoKey(from, to), [&] {
    return make_formula(from == to ? "copy" : "astype", {from},
                        [&](const Values& x) { return Values{cast(x[0], to)}; });
  });
}

const Formula& with_casts(const Formula& formula, DType first_input, DType output) {
  return formula.derived.get(MemoKey("with casts", first_input, output), [&] {
    std::vector<DType> inputs = formula.inputs;
    inputs[0] = first_input;
    return make_formula(formula.name, inputs, [&](Values x) {
      x[0] = cast(x[0], formula.inputs[0]);
      return Values{cast(formula(*x[0].builder, x)[0], output)};
    });
  });
}

std::vector<DType> Reduction::accumulators() const {
  return {combine.inputs.begin(), combine.inputs.begin() + combine.output_count()};
}

const Reduction& merge_of(const Reduction& reduction) {
  return reduction.start.derived.get(MemoKey("merge"), [&] {
    Reduction merge = reduction;
    merge.locates.reset();
    merge.start = make_formula(reduction.start.name + "_merge", reduction.accumulators(),
                               [](const Values& x) { return x; });
    return merge;
  });
}

}  // namespace numweft::ir
