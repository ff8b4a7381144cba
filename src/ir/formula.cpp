#include "ir/formula.h"

#include <algorithm>

#include "core/memo_table.h"
#include "ir/arithmetic.h"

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

Values Formula::operator()(Builder& builder, const Values& arguments) const {
  require(arguments.size() == inputs.size(), "a formula gets all of its inputs");
  Values values;
  for (const Node& node : nodes) {
    if (node.op == Op::kInput) {
      values.push_back(arguments[node.immediate]);
      require(values.back().type() == node.type, "a formula's inputs have its types");
      continue;
    }
    Values args;
    for (const int arg : node.args) args.push_back(values[arg]);
    values.push_back(builder.emit(node.op, node.type, args, node.immediate));
  }
  Values results;
  for (const int output : outputs) results.push_back(values[output]);
  return results;
}

Formula make_formula(std::string_view name, const std::vector<DType>& inputs, FormulaBody body) {
  Builder builder;
  Values arguments;
  for (const DType type : inputs) {
    arguments.push_back(builder.emit(Op::kInput, type, {}, arguments.size()));
  }
  Formula formula{std::string(name), inputs, {}, {}};
  for (const Value result : body(arguments)) formula.outputs.push_back(result.id);
  formula.nodes = builder.live_nodes(formula.outputs);
  return formula;
}

const Formula& cast_formula(DType from, DType to) {
  static MemoTable<Formula> formulas;
  return formulas.get(MemoKey(from, to), [&] {
    return make_formula(from == to ? "copy" : "astype", {from},
                        [&](const Values& x) { return Values{cast(x[0], to)}; });
  });
}

const Formula& with_casts(const Formula& formula, DType first_input, DType output) {
  static MemoTable<Formula> formulas;
  return formulas.get(MemoKey(&formula, first_input, output), [&] {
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
  static MemoTable<Reduction> reductions;
  return reductions.get(MemoKey(&reduction), [&] {
    Reduction merge = reduction;
    merge.start = make_formula(reduction.start.name + "_merge", reduction.accumulators(),
                               [](const Values& x) { return x; });
    return merge;
  });
}

}  // namespace numweft::ir
