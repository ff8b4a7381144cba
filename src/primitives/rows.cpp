// Runs formulas over rows. Where a back end declines one, it is composed of a reduction for each
// round of sums and maxima, and then a map.

#include "primitives/rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <set>

#include "core/backend.h"
#include "ir/arithmetic.h"
#include "ir/formula.h"
#include "ir/liveness.h"
#include "ir/usual_case.h"
#include "primitives/reduce.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// A formula split into passes over memory. Each pass reads the formula's inputs and the arrays
/// that earlier passes stored.
class Composition {
 public:
  /// With `hoists`, values that are the same along a row are computed once in a pass of their own,
  /// and not again for each element.
  Composition(const ir::Formula& formula, uint32_t per_row_outputs, bool hoists)
      : formula_(formula),
        hoists_(hoists),
        is_uniform_(formula.uniform_nodes()),
        is_stored_(formula.nodes.size()) {
    for (const std::vector<int>& round : rounds()) add_reduction(round);
    for (const ir::Node& node : formula.nodes) {
      if (!ir::is_guard(node)) continue;
      store(node.args[0]);
      passes_.back().is_guard = true;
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

  /// Returns false, having written no output, if a guard fails for any row.
  bool run(Backend& backend, const RowsTask& task) const {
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
      for (const int id : pass.stored_nodes) {
        Tensor& result = stored[id];
        result = allocate_tensor(formula_.name, pass.is_per_row ? per_row : task.shape,
                                 formula_.nodes[id].type, backend);
        operands.push_back(Access::of(result, task.shape));
      }
      if (pass.reduction) {
        ReduceTask reduce{&*pass.reduction, task.shape, task.outer_rank(), operands};
        run_reduce(backend, reduce);
      } else {
        MapTask map{&pass.part.formula, pass.is_per_row ? per_row : task.shape, operands};
        run_map(backend, map);
      }
      if (pass.is_guard &&
          std::memchr(operands.back().storage->data(), 0, element_count(per_row)) != nullptr)
        return false;
    }
    return true;
  }

 private:
  struct Pass {
    ir::Part part{};
    std::optional<ir::Reduction> reduction{};
    bool is_per_row;
    /// A pass produces either nodes that later passes read, or some of the task's outputs.
    std::vector<int> stored_nodes{};
    std::vector<int> outputs{};
    bool is_guard = false;
  };

  /// Extracts the part of the formula that computes `nodes`. If that would read more arrays than a
  /// kernel can bind, it first adds passes that store some of its subexpressions.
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
        {plain(ir::part_of(formula_, formula_.name, {id}, is_stored_)), {}, is_uniform_[id], {id}});
    is_stored_[id] = true;
  }

  /// Adds passes that store the per-row values which derive from a reduction and feed per-element
  /// work.
  void store_uniform_terms(const std::vector<int>& nodes) {
    const std::vector<bool> is_needed = ir::liveness(formula_.nodes, nodes, is_stored_);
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

  /// Chooses a subexpression of `nodes` to store: the one that reads the most arrays while still
  /// fitting in one kernel. Returns -1 if none reads more than one.
  int widest_term(const std::vector<int>& nodes) const {
    const std::vector<bool> is_needed = ir::liveness(formula_.nodes, nodes, is_stored_);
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

  /// Removes the kUniform nodes, which a map or a reduction does not accept.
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

  /// If node `id` is the sum of exp(x - row_max(x)), this is that maximum, and otherwise -1. Where
  /// arithmetic is cheap, the two are taken in one pass, as in online softmax.
  int maximum_of_online_sum(int id) const {
    const ir::Nodes& nodes = formula_.nodes;
    if (hoists_ || nodes[id].op != ir::Op::kRowSum) return -1;
    const ir::Node& power = nodes[nodes[id].args[0]];
    if (power.op != ir::Op::kFunction || power.immediate != uint64_t(ir::Function::exp)) return -1;
    const ir::Node& shifted = nodes[power.args[0]];
    if (shifted.op != ir::Op::kSubtract) return -1;
    const ir::Node& maximum = nodes[shifted.args[1]];
    return maximum.op == ir::Op::kRowMax && maximum.args[0] == shifted.args[0] ? shifted.args[1]
                                                                               : -1;
  }

  /// The sums and maxima in order, grouped so that those of a group can share one pass over memory.
  /// An online sum comes right after its maximum.
  std::vector<std::vector<int>> rounds() const {
    constexpr size_t kMostInRound = 3;
    std::vector<int> depths;
    std::map<int, int> online_sums;
    std::map<std::pair<int, DType>, std::vector<int>> by_depth;
    for (const ir::Node& node : formula_.nodes) {
      const auto id = static_cast<int>(depths.size());
      int depth = 0;
      for (const int arg : node.args) depth = std::max(depth, depths[arg]);
      if (maximum_of_online_sum(id) >= 0) {
        online_sums[maximum_of_online_sum(id)] = id;
      } else if (ir::reduces_row(node.op)) {
        by_depth[{++depth, node.type}].push_back(id);
      }
      depths.push_back(depth);
    }
    std::vector<std::vector<int>> found;
    for (const auto& [key, ids] : by_depth) {
      for (const int id : ids) {
        if (id == ids[0] || found.back().size() >= kMostInRound) found.emplace_back();
        found.back().push_back(id);
        if (online_sums.contains(id)) found.back().push_back(online_sums[id]);
      }
    }
    return found;
  }

  /// Merges two sums of exponentials, which are relative to the maxima `a` and `b`.
  static Value online_sum(Value a, Value of_a, Value b, Value of_b) {
    const Value ratio = ir::exp(ir::select(a == b, 0, -ir::abs(a - b)));
    return ir::select(a < b, ir::fma(of_a, ratio, of_b), ir::fma(of_b, ratio, of_a));
  }

  void add_reduction(const std::vector<int>& ids) {
    const size_t count = ids.size();
    const auto sums = [&](size_t i) { return formula_.nodes[ids[i]].op == ir::Op::kRowSum; };
    const auto is_online = [&](size_t i) { return maximum_of_online_sum(ids[i]) >= 0; };
    std::vector<int> terms;
    std::vector<Scalar> identity;
    for (size_t i = 0; i < count; ++i) {
      terms.push_back(is_online(i) ? terms.back() : formula_.nodes[ids[i]].args[0]);
      identity.emplace_back(sums(i) ? 0 : -std::numeric_limits<double>::infinity());
    }
    ir::Part part = cut(terms);
    const auto start = [&](const Values& x) {
      Values values = part.formula(*x[0].builder, x);
      for (size_t i = 0; i < count; ++i)
        values[i] = is_online(i) ? ir::like(values[i], 1) : values[i];
      return values;
    };
    const auto combine = [&](const Values& x) {
      Values totals;
      for (size_t i = 0; i < count; ++i) {
        totals.push_back(is_online(i) ? online_sum(x[i - 1], x[i], x[count + i - 1], x[count + i])
                         : sums(i)    ? x[i] + x[count + i]
                                      : ir::maximum(x[i], x[count + i]));
      }
      return totals;
    };
    const auto finish = [&](const Values& x) {
      Values totals(x.begin(), x.end() - 1);
      // An infinite maximum is subtracted from itself.
      for (size_t i = 0; i < count; ++i) {
        if (is_online(i)) totals[i] = ir::select(ir::isfinite(x[i - 1]), x[i], NAN);
      }
      return totals;
    };
    const DType type = formula_.nodes[ids[0]].type;
    std::vector<DType> with_parameter(count, type);
    with_parameter.push_back(int32);
    ir::Reduction reduction{ir::make_plain_formula(formula_.name, part.formula.inputs, start),
                            ir::make_formula("combine", std::vector(2 * count, type), combine),
                            identity, ir::make_formula("finish", with_parameter, finish)};
    passes_.push_back({std::move(part), std::move(reduction), true, ids});
    for (const int id : ids) is_stored_[id] = true;
  }

  const ir::Formula& formula_;
  bool hoists_;
  std::vector<bool> is_uniform_;
  std::vector<bool> is_stored_;
  std::vector<Pass> passes_;
};

void run_composed(Backend& backend, const RowsTask& task) {
  // A GPU has arithmetic to spare while it waits for memory, and pays for each launch.
  const bool hoists = !backend.capabilities().queues_work;
  const auto run = [&](const ir::Formula& formula) {
    return formula.derived
        .get(MemoKey(task.per_row_outputs, hoists),
             [&] { return Composition(formula, task.per_row_outputs, hoists); })
        .run(backend, task);
  };
  const ir::Formula* const usual = hoists ? ir::usual_case(*task.formula) : nullptr;
  if (usual == nullptr || !run(*usual)) run(*task.formula);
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
