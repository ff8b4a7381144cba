// Formulas over rows, and their default: a reduction for each sum or maximum, and then a map.

#include <cstdlib>
#include <limits>

#include "core/backend.h"
#include "core/memo_table.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"

namespace numweft {
namespace {

using ir::Values;

/// Each part takes the formula's inputs, and then the results of the reductions before it.
struct Composition {
  std::vector<ir::Reduction> reductions;
  ir::Formula last;
};

ir::Formula cut(const ir::Formula& formula, const std::vector<DType>& inputs,
                const std::vector<int>& outputs) {
  return ir::make_formula(formula.name, inputs, [&](const Values& x) {
    Values values;
    size_t next_input = formula.inputs.size();
    for (const ir::Node& node : formula.nodes) {
      Values args;
      for (const int arg : node.args) args.push_back(values[arg]);
      if (node.op == ir::Op::kInput) {
        values.push_back(x[node.immediate]);
      } else if (ir::reduces_row(node.op) && next_input < x.size()) {
        values.push_back(x[next_input++]);
      } else if (node.op == ir::Op::kUniform) {
        values.push_back(args[0]);
      } else {
        values.push_back(x[0].builder->emit(node.op, node.type, args, node.immediate));
      }
    }
    Values results;
    for (const int id : outputs) results.push_back(values[id]);
    return results;
  });
}

Composition compose(const ir::Formula& formula) {
  Composition composition;
  std::vector<DType> inputs = formula.inputs;
  for (const ir::Node& node : formula.nodes) {
    if (!ir::reduces_row(node.op)) continue;
    const bool sums = node.op == ir::Op::kRowSum;
    const auto combine = [&](const Values& x) {
      return Values{sums ? x[0] + x[1] : ir::maximum(x[0], x[1])};
    };
    composition.reductions.push_back(
        {cut(formula, inputs, node.args),
         ir::make_formula("combine", {node.type, node.type}, combine),
         {sums ? 0 : -std::numeric_limits<double>::infinity()},
         ir::make_formula("finish", {node.type, int32},
                          [](const Values& x) { return Values{x[0]}; })});
    inputs.push_back(node.type);
  }
  composition.last = cut(formula, inputs, formula.outputs);
  return composition;
}

void run_composed(Backend& backend, const RowsTask& task) {
  static MemoTable<Composition> compositions;
  const Composition& composition =
      compositions.get(MemoKey(task.formula), [&] { return compose(*task.formula); });
  Dims per_row = task.shape;
  for (int d = task.outer_rank(); d < per_row.size(); ++d) per_row[d] = 1;

  const int inputs = task.formula->input_count();
  Accesses operands = task.operands.slice(0, inputs);
  std::vector<Tensor> results;
  for (const ir::Reduction& reduction : composition.reductions) {
    results.push_back(
        allocate_tensor(task.formula->name, per_row, reduction.finish.output_type(0), backend));
    operands.push_back(Access::of(results.back(), task.shape));
    ReduceTask pass{&reduction, task.shape, task.outer_rank(), operands};
    run_reduce(backend, pass);
  }
  operands.append(task.operands.span().subspan(inputs));
  MapTask last{&composition.last, task.shape, operands};
  run_map(backend, last);
}

}  // namespace

void run_rows(Backend& backend, RowsTask& task) {
  const int leader = task.operands.size() - 1;
  task.row_rank =
      merge_dimensions(task.shape, task.operands, task.outer_rank(), task.shape.size(), leader);
  merge_dimensions(task.shape, task.operands, 0, task.outer_rank(), leader);
  const bool rows_lie_together =
      transposed_dimension({task.operands[0], task.operands[leader]}, 0, task.shape.size()) < 0;
  if (!rows_lie_together || !backend.rows(task)) run_composed(backend, task);
}

}  // namespace numweft
