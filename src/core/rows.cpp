// Formulas over rows, and their default: a reduction for each sum or maximum, and then a map.

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "core/backend.h"
#include "core/memo_table.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"

namespace numweft {
namespace {

using ir::Values;

/// The formula as passes, each of which reads its inputs and what earlier passes have left.
class Composition {
 public:
  /// With `hoists`, what is the same along a row is not computed again for each element.
  Composition(const ir::Formula& formula, uint32_t per_row_outputs, bool hoists)
      : formula_(formula),
        hoists_(hoists),
        is_uniform_(formula.uniform_nodes()),
        is_stored_(formula.nodes.size()) {
    for (int id = 0; id < std::ssize(formula.nodes); ++id) {
      if (ir::reduces_row(formula.nodes[id].op)) add_reduction(id);
    }
    for (const bool per_row : {false, true}) {
      Pass pass{.is_per_row = per_row};
      std::vector<int> nodes;
      for (int i = 0; i < formula.output_count(); ++i) {
        if (has_axis(per_row_outputs, i) != per_row) continue;
        pass.outputs.push_back(i);
        nodes.push_back(formula.outputs[i]);
      }
      if (nodes.empty()) continue;
      pass.part = cut(nodes);
      passes_.push_back(std::move(pass));
    }
  }

  void run(Backend& backend, const RowsTask& task) const {
    Dims per_row = task.shape;
    for (int d = task.outer_rank(); d < per_row.size(); ++d) per_row[d] = 1;
    std::map<int, Tensor> stored;
    for (const Pass& pass : passes_) {
      Accesses operands;
      for (const int id : pass.part.sources) {
        operands.push_back(is_stored_[id]
                               ? Access::of(stored.at(id), task.shape)
                               : task.operands[static_cast<int>(formula_.nodes[id].immediate)]);
      }
      for (const int i : pass.outputs)
        operands.push_back(task.operands[formula_.input_count() + i]);
      if (pass.stored_node >= 0) {
        Tensor& result = stored[pass.stored_node];
        result = allocate_tensor(formula_.name, pass.is_per_row ? per_row : task.shape,
                                 formula_.nodes[pass.stored_node].type, backend);
        operands.push_back(Access::of(result, task.shape));
      }
      if (pass.reduction) {
        ReduceTask reduce{&*pass.reduction, task.shape, task.outer_rank(), operands};
        run_reduce(backend, reduce);
      } else {
        MapTask map{&pass.part.formula, pass.is_per_row ? per_row : task.shape, operands};
        run_map(backend, map);
      }
    }
  }

 private:
  struct Pass {
    ir::Part part{};
    std::optional<ir::Reduction> reduction{};
    bool is_per_row;
    /// It gives either a node for later passes, or some of the task's outputs.
    int stored_node = -1;
    std::vector<int> outputs{};
  };

  /// Where the nodes depend on more arrays than a kernel takes, passes before store some of their
  /// terms.
  ir::Part cut(const std::vector<int>& nodes) {
    const auto room = kMaxMemoryOperands - std::ssize(nodes);
    if (hoists_) store_uniform_terms(nodes);
    while (true) {
      ir::Part part = ir::part_of(formula_, formula_.name, nodes, is_stored_);
      const int candidate = std::ssize(part.sources) <= room ? -1 : widest_term(nodes);
      if (candidate < 0) return plain(std::move(part));
      store(candidate);
    }
  }

  void store(int id) {
    passes_.push_back(
        {plain(ir::part_of(formula_, formula_.name, {id}, is_stored_)), {}, is_uniform_[id], id});
    is_stored_[id] = true;
  }

  /// Which nodes a pass that gives `nodes` would read or compute.
  std::vector<bool> needed_for(const std::vector<int>& nodes) const {
    std::vector<bool> is_needed(formula_.nodes.size());
    for (const int id : nodes) is_needed[id] = true;
    for (size_t id = is_needed.size(); id-- > 0;) {
      for (const int arg :
           is_needed[id] && !is_stored_[id] ? formula_.nodes[id].args : std::vector<int>())
        is_needed[arg] = true;
    }
    return is_needed;
  }

  /// Those that follow from a reduction, and that single elements go on from.
  void store_uniform_terms(const std::vector<int>& nodes) {
    const std::vector<bool> is_needed = needed_for(nodes);
    for (int id = 0; id < std::ssize(is_needed); ++id) {
      if (!is_needed[id] || is_stored_[id] || is_uniform_[id]) continue;
      for (const int arg : formula_.nodes[id].args) {
        if (!is_uniform_[arg] || is_stored_[arg]) continue;
        const std::vector<int> sources =
            ir::part_of(formula_, formula_.name, {arg}, is_stored_).sources;
        if (std::ssize(sources) < kMaxMemoryOperands &&
            std::ranges::any_of(sources, [&](int source) -> bool { return is_stored_[source]; }))
          store(arg);
      }
    }
  }

  /// Of the nodes that `nodes` depend on and that one kernel can compute, that with the most
  /// sources. -1 if none has more than one.
  int widest_term(const std::vector<int>& nodes) const {
    const std::vector<bool> is_needed = needed_for(nodes);
    std::vector<std::set<int>> sources(is_needed.size());
    int widest = -1;
    size_t most = 1;
    for (int id = 0; id < std::ssize(sources); ++id) {
      if (!is_needed[id]) continue;
      if (is_stored_[id] || formula_.nodes[id].op == ir::Op::kInput) {
        sources[id] = {id};
        continue;
      }
      for (const int arg : formula_.nodes[id].args)
        sources[id].insert(sources[arg].begin(), sources[arg].end());
      if (formula_.nodes[id].op != ir::Op::kRepeat && sources[id].size() > most &&
          sources[id].size() < kMaxMemoryOperands)
        most = sources[widest = id].size();
    }
    return widest;
  }

  /// Without the promises about rows, which a map does not take.
  static ir::Part plain(ir::Part part) {
    const ir::Formula whole = std::move(part.formula);
    part.formula = ir::make_plain_formula(whole.name, whole.inputs, [&](const Values& x) {
      Values values;
      for (const ir::Node& node : whole.nodes) {
        Values args;
        for (const int arg : node.args) args.push_back(values[arg]);
        values.push_back(node.op == ir::Op::kInput ? x[node.immediate]
                         : node.op == ir::Op::kUniform
                             ? args[0]
                             : x[0].builder->emit(node.op, node.type, args, node.immediate));
      }
      Values results;
      for (const int id : whole.outputs) results.push_back(values[id]);
      return results;
    });
    return part;
  }

  void add_reduction(int id) {
    const ir::Node& node = formula_.nodes[id];
    const bool sums = node.op == ir::Op::kRowSum;
    const auto combine = [&](const Values& x) {
      return Values{sums ? x[0] + x[1] : ir::maximum(x[0], x[1])};
    };
    ir::Part part = cut(node.args);
    ir::Reduction reduction{part.formula,
                            ir::make_formula("combine", {node.type, node.type}, combine),
                            {sums ? 0 : -std::numeric_limits<double>::infinity()},
                            ir::make_formula("finish", {node.type, int32},
                                             [](const Values& x) { return Values{x[0]}; })};
    passes_.push_back({std::move(part), std::move(reduction), true, id});
    is_stored_[id] = true;
  }

  const ir::Formula& formula_;
  bool hoists_;
  std::vector<bool> is_uniform_;
  std::vector<bool> is_stored_;
  std::vector<Pass> passes_;
};

void run_composed(Backend& backend, const RowsTask& task) {
  static MemoTable<Composition> compositions;
  // A GPU has arithmetic to spare while it waits for memory, and pays for each launch.
  const bool hoists = backend.device().is_cpu();
  compositions
      .get(MemoKey(task.formula, task.per_row_outputs, hoists),
           [&] { return Composition(*task.formula, task.per_row_outputs, hoists); })
      .run(backend, task);
}

}  // namespace

void run_rows(Backend& backend, RowsTask& task) {
  const int leader = task.operands.size() - 1;
  task.row_rank =
      merge_dimensions(task.shape, task.operands, task.outer_rank(), task.shape.size(), leader);
  merge_dimensions(task.shape, task.operands, 0, task.outer_rank(), leader);
  if (!backend.rows(task)) run_composed(backend, task);
}

}  // namespace numweft
