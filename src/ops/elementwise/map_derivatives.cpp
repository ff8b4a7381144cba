// The derivatives of maps and of formulas over rows. Each derivative is a formula too. One kernel
// computes the cotangents of all full-size inputs, and one reduction computes those of all the
// inputs that are broadcast along the same axes.

#include <algorithm>
#include <map>

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "ir/derivative.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/map_operation.h"
#include "ops/reduce/reduce_operation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// A call that is being differentiated, with the mapping between its tensors and its formula's
/// inputs.
struct Problem {
  const MapAttributes& map;
  Sources sources;
  /// For each of the call's tensors, the index of the formula's input that it supplies.
  std::vector<int> tensor_inputs;

  explicit Problem(const Call& call)
      : map(call.attributes.as<MapAttributes>()), sources(sources_of(map.arguments, call.inputs)) {
    for (int i = 0; i < map.arguments.size(); ++i) {
      if (map.arguments[i].is_tensor()) tensor_inputs.push_back(i);
    }
  }

  uint32_t mask_of(const Flags& of_tensors) const {
    uint32_t mask = 0;
    for (size_t i = 0; i < of_tensors.size(); ++i)
      mask |= of_tensors[i] ? 1U << tensor_inputs[i] : 0;
    return mask;
  }

  uint32_t summed_axes(int input) const {
    return broadcast_axes(sources[input].tensor.shape(), map.shape);
  }
};

Flags presence(const OptionalTensors& tensors) {
  Flags flags;
  for (const std::optional<Tensor>& x : tensors) flags.push_back(x.has_value());
  return flags;
}

std::vector<int> bits_of(uint32_t mask) {
  const Axes bits = axes_in(mask);
  return {bits.list().begin(), bits.list().end()};
}

/// A whole derivative as one formula, whose inputs are the call's followed by the given tangents or
/// cotangents. It is later cut into kernels, which identify what they read and write by this
/// formula's nodes.
class Whole {
 public:
  /// `derive` returns a value for each target (each derivative to be computed), or an empty Value
  /// where that is zero.
  Whole(const ir::Formula& primal, std::string_view suffix, const std::vector<DType>& given,
        FunctionRef<Values(const Values& inputs, const Values& given)> derive) {
    std::vector<DType> inputs = primal.inputs;
    inputs.insert(inputs.end(), given.begin(), given.end());
    Values found;
    const ir::Formula made =
        ir::make_formula(primal.name + std::string(suffix), inputs, [&](const Values& x) {
          const auto middle = x.begin() + primal.input_count();
          found = derive({x.begin(), middle}, {middle, x.end()});
          Values present;
          std::ranges::copy_if(found, std::back_inserter(present), &Value::exists);
          return present;
        });
    formula = made.with_custom_derivatives();
    auto output = formula.outputs.begin();
    for (const Value value : found) node_of_target.push_back(value.exists() ? *output++ : -1);
  }

  /// The index of the input that `node` is, or -1 if it is not an input.
  int input_at(int node) const {
    return formula.nodes[node].op == ir::Op::kInput
               ? static_cast<int>(formula.nodes[node].immediate)
               : -1;
  }

  /// The operands of `part`. `made` holds the tensors already computed for those of its sources
  /// that are not inputs.
  Sources sources_for(const ir::Part& part, const Sources& inputs,
                      const std::map<int, Tensor>& made = {}) const {
    Sources sources;
    for (const int node : part.sources) {
      sources.push_back(input_at(node) >= 0 ? inputs[input_at(node)]
                                            : Source{.tensor = made.at(node)});
    }
    return sources;
  }

  /// Whether the inputs and outputs of `part` are within a task's limits on operands.
  bool fits(const ir::Part& part, const MapArguments& arguments) const {
    const auto in_memory = [&](int node) {
      const int input = input_at(node);
      return input < 0 || input >= arguments.size() || arguments[input].is_tensor();
    };
    const int outputs = part.formula.output_count();
    return std::ranges::count_if(part.sources, in_memory) + outputs <= kMaxMemoryOperands &&
           part.formula.input_count() + outputs <= kMaxOperands;
  }

  ir::Formula formula;
  /// The node that computes each target, or -1 if that derivative is zero.
  std::vector<int> node_of_target;
};

Tensors run_part(const ir::Part& part, const Sources& sources, const Call& call,
                 uint32_t per_row_outputs) {
  const auto& map = call.attributes.as<MapAttributes>();
  const auto [arguments, tensors] = split_sources(sources);
  const std::vector<bool> uniform = part.formula.uniform_nodes();
  const bool has_rows = per_row_outputs != 0 || std::ranges::count(uniform, true) > 0;
  return apply_formula(part.formula.name,
                       {&part.formula, map.shape, arguments, &backend_of(call.inputs[0]),
                        has_rows ? map.row_axes : 0, per_row_outputs},
                       tensors);
}

void add_to(std::optional<Tensor>& sum, const std::optional<Tensor>& term) {
  if (term) sum = sum ? *sum + *term : *term;
}

/// `tensors`, with all but one left out.
OptionalTensors only(const OptionalTensors& tensors, size_t kept) {
  OptionalTensors one(tensors.size());
  one[kept] = tensors[kept];
  return one;
}

struct ForwardPlan {
  Whole whole;
  std::optional<ir::Part> part{};
  uint32_t per_row_outputs = 0;
};

ForwardPlan plan_forward(const MapAttributes& map, uint32_t given, uint32_t wanted) {
  const ir::Formula& primal = *map.formula;
  std::vector<DType> types;
  for (const int i : bits_of(given)) types.push_back(primal.inputs[i]);
  ForwardPlan plan{Whole(primal, "_tangent", types, [&](const Values& x, const Values& seeds) {
    Values tangents(x.size());
    auto seed = seeds.begin();
    for (const int i : bits_of(given)) tangents[i] = *seed++;
    Values found = ir::push_forward(primal, x, tangents);
    for (int i = 0; i < primal.output_count(); ++i) {
      found[i] = found[i].exists() && has_axis(wanted, i)
                     ? ir::cast(found[i], primal.output_type(i))
                     : Value();
    }
    return found;
  })};
  std::vector<int> outputs;
  for (int i = 0; i < primal.output_count(); ++i) {
    if (plan.whole.node_of_target[i] < 0) continue;
    plan.per_row_outputs |= (map.per_row_outputs >> i & 1) << outputs.size();
    outputs.push_back(plan.whole.node_of_target[i]);
  }
  if (!outputs.empty())
    plan.part = ir::part_of(plan.whole.formula, plan.whole.formula.name, outputs);
  return plan;
}

OptionalTensors forward_of(const Call& call, const OptionalTensors& tangents, uint32_t wanted) {
  static MemoTable<ForwardPlan> plans;
  Problem problem(call);
  const MapAttributes& map = problem.map;
  const uint32_t given = problem.mask_of(presence(tangents));
  const ForwardPlan& plan = plans.get(MemoKey(map.formula, map.per_row_outputs, given, wanted),
                                      [&] { return plan_forward(map, given, wanted); });
  OptionalTensors found(map.formula->output_count());
  if (!plan.part) return found;
  const bool is_smallest = std::has_single_bit(given) && std::has_single_bit(wanted);
  if (!is_smallest && !plan.whole.fits(*plan.part, map.arguments)) {
    for (size_t i = 0; i < tangents.size(); ++i) {
      for (size_t j = 0; tangents[i] && j < found.size(); ++j)
        add_to(found[j], forward_of(call, only(tangents, i), 1U << j)[j]);
    }
    return found;
  }
  for (const std::optional<Tensor>& tangent : tangents) {
    if (tangent) problem.sources.push_back({.tensor = *tangent});
  }
  const Tensors results = run_part(*plan.part, plan.whole.sources_for(*plan.part, problem.sources),
                                   call, plan.per_row_outputs);
  auto result = results.begin();
  for (size_t i = 0; i < found.size(); ++i) {
    if (plan.whole.node_of_target[i] >= 0) found[i] = *result++;
  }
  return found;
}

class ReversePlan {
 public:
  /// `given` has a bit for each output that has a cotangent, and `wanted` one for each input that
  /// needs one. With `reduces`, the cotangents of broadcast inputs are computed by fused
  /// reductions. Without, they are computed at full size and summed afterwards.
  ReversePlan(const Problem& problem, uint32_t given, uint32_t wanted, bool reduces)
      : whole_(derive(problem.map, given, wanted,
                      [&](int i) { return problem.summed_axes(i) != 0; })) {
    std::map<uint32_t, std::vector<int>> by_axes;
    for (const int i : bits_of(wanted)) {
      if (whole_.node_of_target[i] < 0) continue;
      const int passed = passed_cotangent(whole_.node_of_target[i], problem.map);
      if (passed >= 0) {
        passes_.emplace_back(i, passed);
      } else {
        by_axes[reduces ? problem.summed_axes(i) : 0].push_back(i);
      }
    }
    // A cotangent that is only summed, as that of a bias is, joins a reduction that reads it
    // anyway.
    std::erase_if(passes_, [&](const std::pair<int, int>& pass) {
      const uint32_t axes = problem.summed_axes(pass.first);
      if (axes == 0 || !by_axes.contains(axes)) return false;
      by_axes[axes].push_back(pass.first);
      return true;
    });
    full_targets_ = std::move(by_axes[0]);
    by_axes.erase(0);
    for (auto& [axes, targets] : by_axes) add_sum(problem, axes, std::move(targets));

    // The kernel also outputs the per-row values that the reductions will read.
    std::vector<int> outputs = row_values_;
    for (const int i : full_targets_) outputs.push_back(whole_.node_of_target[i]);
    if (!outputs.empty()) kernel_ = ir::part_of(whole_.formula, whole_.formula.name, outputs);
  }

  bool fits(const MapArguments& arguments) const {
    return (!kernel_ || whole_.fits(*kernel_, arguments)) &&
           std::ranges::all_of(sums_,
                               [&](const Sum& sum) { return whole_.fits(sum.part, arguments); });
  }

  bool reads(int input) const {
    return std::ranges::any_of(whole_.formula.nodes, [&](const ir::Node& node) {
      return node.op == ir::Op::kInput && std::cmp_equal(node.immediate, input);
    });
  }

  /// `sources` are the call's operands followed by the cotangents. The result has an entry for each
  /// of the call's operands.
  OptionalTensors run(const Call& call, const Sources& sources) const {
    const auto& map = call.attributes.as<MapAttributes>();
    OptionalTensors found(map.arguments.size());
    const auto deliver = [&](int i, const Tensor& cotangent) {
      found[i] = summed_like(cotangent, sources[i].tensor);
    };
    for (const auto& [target, input] : passes_) deliver(target, sources[input].tensor);
    std::map<int, Tensor> row_values;
    if (kernel_) {
      const Tensors results = run_part(*kernel_, whole_.sources_for(*kernel_, sources), call,
                                       (1U << row_values_.size()) - 1);
      auto result = results.begin();
      for (const int node : row_values_) row_values[node] = *result++;
      for (const int i : full_targets_) deliver(i, *result++);
    }
    for (const Sum& sum : sums_) {
      auto [arguments, tensors] = split_sources(whole_.sources_for(sum.part, sources, row_values));
      tensors[0] = broadcast_to(tensors[0], map.shape);
      const Tensors results = apply_reduction(sum.reduction.start.name, tensors,
                                              {.reduction = &sum.reduction,
                                               .axes = sum.axes,
                                               .keepdims = true,
                                               .arguments = arguments});
      for (size_t i = 0; i < results.size(); ++i) deliver(sum.targets[i], results[i]);
    }
    return found;
  }

 private:
  struct Sum {
    uint32_t axes;
    std::vector<int> targets;
    ir::Part part;
    ir::Reduction reduction;
  };

  static Whole derive(const MapAttributes& map, uint32_t given, uint32_t wanted,
                      FunctionRef<bool(int)> is_summed) {
    const ir::Formula& primal = *map.formula;
    std::vector<DType> types;
    for (const int i : bits_of(given)) types.push_back(primal.output_type(i));
    return {primal, "_backward", types, [&](const Values& x, const Values& seeds) {
              Values cotangents(primal.output_count());
              auto seed = seeds.begin();
              for (const int i : bits_of(given)) cotangents[i] = *seed++;
              Flags is_wanted;
              for (int i = 0; i < primal.input_count(); ++i)
                is_wanted.push_back(has_axis(wanted, i));
              Values found = ir::pull_back(primal, x, cotangents, is_wanted, map.per_row_outputs);
              for (int i = 0; i < primal.input_count(); ++i) {
                if (found[i].exists() && !is_summed(i))
                  found[i] = ir::cast(found[i], primal.inputs[i]);
              }
              return found;
            }};
  }

  /// If `node` is just one of the given cotangents, perhaps cast, it needs no kernel, and this
  /// returns that cotangent's input index. Otherwise it returns -1.
  int passed_cotangent(int node, const MapAttributes& map) const {
    while (whole_.formula.nodes[node].op == ir::Op::kCast)
      node = whole_.formula.nodes[node].args[0];
    return whole_.input_at(node) >= map.arguments.size() ? whole_.input_at(node) : -1;
  }

  void add_sum(const Problem& problem, uint32_t axes, std::vector<int> targets) {
    std::vector<int> outputs;
    std::vector<DType> results;
    for (const int i : targets) {
      outputs.push_back(whole_.node_of_target[i]);
      results.push_back(problem.map.formula->inputs[i]);
    }
    ir::Part part = ir::part_of(whole_.formula, whole_.formula.name + "_sum", outputs,
                                whole_.formula.uniform_nodes());
    // A reduction orders its loops by the strides of its first operand, so a full-size tensor is
    // moved to the front if there is one.
    const auto rank = [&](int node) {
      const int input = whole_.input_at(node);
      if (input < 0 || input >= problem.map.arguments.size()) return input < 0 ? 2 : 1;
      return !problem.map.arguments[input].is_tensor() ? 3
             : problem.summed_axes(input) != 0         ? 2
                                                       : 0;
    };
    const auto leader = std::ranges::min_element(part.sources, {}, rank);
    part.formula =
        ir::with_input_first(part.formula, static_cast<int>(leader - part.sources.begin()));
    std::iter_swap(part.sources.begin(), leader);
    for (const int node : part.sources) {
      if (whole_.input_at(node) < 0 && std::ranges::count(row_values_, node) == 0)
        row_values_.push_back(node);
    }
    ir::Reduction reduction = sum_reduction(part.formula, results);
    sums_.push_back({axes, std::move(targets), std::move(part), std::move(reduction)});
  }

  Whole whole_;
  /// Pairs of a target and the input index of the cotangent that passes straight through to it.
  std::vector<std::pair<int, int>> passes_;
  std::vector<int> row_values_;
  std::vector<int> full_targets_;
  std::optional<ir::Part> kernel_;
  std::vector<Sum> sums_;
};

const ReversePlan& reverse_plan(const Problem& problem, const Flags& given, uint32_t wanted,
                                bool reduces) {
  static MemoTable<ReversePlan> plans;
  uint32_t outputs = 0;
  for (size_t i = 0; i < given.size(); ++i) outputs |= given[i] ? 1U << i : 0;
  uint32_t tensors = 0;
  for (const int i : problem.tensor_inputs) tensors |= 1U << i;
  MemoKey key(problem.map.formula, problem.map.per_row_outputs, tensors, outputs, wanted, reduces);
  for (const int i : problem.tensor_inputs) key.add(problem.summed_axes(i));
  return plans.get(key, [&] { return ReversePlan(problem, outputs, wanted, reduces); });
}

OptionalTensors reverse_of(const Call& call, const OptionalTensors& cotangents, uint32_t wanted,
                           bool reduces) {
  Problem problem(call);
  const ReversePlan& plan = reverse_plan(problem, presence(cotangents), wanted, reduces);
  if (reduces && !plan.fits(problem.map.arguments)) {
    OptionalTensors found(problem.sources.size());
    for (const int i : bits_of(wanted)) {
      for (size_t j = 0; j < cotangents.size(); ++j) {
        if (cotangents[j])
          add_to(found[i], reverse_of(call, only(cotangents, j), 1U << i, false)[i]);
      }
    }
    return found;
  }
  for (const std::optional<Tensor>& cotangent : cotangents) {
    if (cotangent) problem.sources.push_back({.tensor = *cotangent});
  }
  return plan.run(call, problem.sources);
}

OptionalTensors forward(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& tangents) {
  return forward_of(call, tangents, (1U << results.size()) - 1);
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> results,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  if (const Derivatives* const custom = call.attributes.as<MapAttributes>().custom_reverse)
    return custom->reverse(call, results, cotangents, wanted);
  const Problem problem(call);
  const OptionalTensors of_inputs = reverse_of(call, cotangents, problem.mask_of(wanted), true);
  OptionalTensors of_tensors;
  for (const int i : problem.tensor_inputs) of_tensors.push_back(of_inputs[i]);
  return of_tensors;
}

Flags reads(const Call& call, const Flags& wanted) {
  if (const Derivatives* const custom = call.attributes.as<MapAttributes>().custom_reverse)
    return custom->reads(call, wanted);
  const Problem problem(call);
  Flags given;
  for (int i = 0; i < problem.map.formula->output_count(); ++i)
    given.push_back(is_floating(problem.map.formula->output_type(i)));
  const ReversePlan& plan = reverse_plan(problem, given, problem.mask_of(wanted), true);
  Flags flags;
  for (const int i : problem.tensor_inputs) flags.push_back(plan.reads(i));
  return flags;
}

}  // namespace

const Derivatives kMapDerivatives{.forward = forward, .reverse = reverse, .reads = reads};

}  // namespace numweft
