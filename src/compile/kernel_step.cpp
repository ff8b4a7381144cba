// Turns a fused kernel back into a step, with one formula for all its terms.

#include <algorithm>

#include "compile/fused_formulas.h"
#include "compile/fused_kernel.h"
#include "compile/fusion_parts.h"
#include "ir/arithmetic.h"

namespace numweft::tracing {
namespace {

/// `reduction` is an operation's own or is derived from one, and so is never destroyed.
const ir::Reduction& with_start(const ir::Reduction& reduction, const ir::Formula& start) {
  return start.derived.get(MemoKey(&reduction), [&] {
    return ir::Reduction{start, reduction.combine, reduction.identity, reduction.finish};
  });
}

/// Whether its strides stay within its bounds everywhere, so that it can be read as any array is.
bool is_plain_array(const Input& input) {
  if (!input.box) return !input.lookup.is_gather();
  const Extent reach = bounds_of(input.place.layout);
  return reach.lowest >= input.lookup.bounds.lowest && reach.highest <= input.lookup.bounds.highest;
}

}  // namespace

/// The open wires, in the order of the kernel's arguments.
std::vector<int> FusedKernel::choose_operands() const {
  std::vector<int> operands;
  for (int w = 0; w < std::ssize(wires_); ++w) {
    if (wires_[w].is_open()) operands.push_back(w);
  }
  // Kernels are laid out for their first operand, so an array that is not broadcast leads.
  std::ranges::stable_sort(operands, {}, [&](int w) {
    const Input& input = wires_[w].input;
    const auto is_displaced = [&](const Wire& x) { return x.input.lookup.displaced_by == w; };
    const int rank = input.is_scalar()                           ? 3
                     : !input.is_array()                         ? 2
                     : std::ranges::any_of(wires_, is_displaced) ? 1
                                                                 : 0;
    return std::pair(rank, std::ranges::count(input.place.layout.strides, 0));
  });
  return operands;
}

/// Which terms give values that are the same all along a row.
std::vector<bool> FusedKernel::per_row_terms() const {
  std::vector<bool> is_per_row(terms_.size());
  const auto is_fixed = [&](int w) -> bool {
    if (w < 0) return true;
    if (!wires_[w].is_open()) return is_per_row[wires_[w].term];
    const Dims& strides = wires_[w].input.place.layout.strides;
    for (int d = 0; d < strides.size(); ++d) {
      if (has_axis(axes_, d) && strides[d] != 0) return false;
    }
    return true;
  };
  // A formula over rows of the library's own says for itself what is the same along a row.
  const size_t first = takes_results_ ? 0 : 1;
  for (size_t t = terms_.size(); t-- > first;)
    is_per_row[t] = terms_[t].folds_row || std::ranges::all_of(terms_[t].wires, is_fixed);
  return is_per_row;
}

ir::Formula FusedKernel::make_formula(const std::vector<int>& operands, bool over_rows) const {
  std::vector<DType> types;
  for (const int w : operands) types.push_back(wires_[w].input.place.dtype);
  std::vector<std::string_view> names;
  for (auto term = terms_.rbegin(); term != terms_.rend(); ++term) names.push_back(term->name);
  const std::vector<bool> is_per_row =
      over_rows ? per_row_terms() : std::vector<bool>(terms_.size());

  return ir::make_plain_formula(fused_name(names), types, [&](const ir::Values& x) {
    ir::Builder& builder = *x[0].builder;
    std::vector<ir::Values> computed(terms_.size());
    for (size_t t = terms_.size(); t-- > 0;) {
      const Term& term = terms_[t];
      ir::Values arguments;
      for (const int w : term.wires) {
        const ir::Value value = w < 0 ? builder.constant(term.formula->inputs[arguments.size()], 0)
                                : wires_[w].is_open()
                                    ? x[std::ranges::find(operands, w) - operands.begin()]
                                    : computed[wires_[w].term][wires_[w].output];
        // Spreading a lone copy or fill along the row would only add work.
        const bool is_once =
            w >= 0 && is_per_row[t] && !term.folds_row && !term.formula->is_identity();
        arguments.push_back(is_once ? ir::uniform(value) : value);
      }
      computed[t] = (*term.formula)(builder, arguments);
    }
    ir::Values results;
    for (const auto [term, output] : outputs_) results.push_back(computed[term][output]);
    return results;
  });
}

Step FusedKernel::to_step(Backend& backend, int round) const {
  const bool over_rows = kind_ == Kind::kRows && (!takes_results_ || per_row_outputs_ != 0 ||
                                                  std::ranges::any_of(terms_, &Term::folds_row));
  const std::vector<int> operands = choose_operands();
  Step step{
      kind_ == Kind::kReduce ? &kReduce : over_rows ? &kRows : &kMap, {}, {}, {}, results_, round};
  step.fused = interned(make_formula(operands, over_rows));
  step.name = step.fused->name;

  const auto placements = std::make_shared<std::deque<Placement>>();
  MapArguments arguments;
  for (const int w : operands) {
    const Input& input = wires_[w].input;
    const auto& [buffer, dtype, layout] = input.place;
    arguments.push_back(input.argument);
    if (input.is_scalar()) continue;
    if (input.is_array() && is_plain_array(input)) {
      step.inputs.push_back(input.place);
      if (input.rule.size > 0)
        arguments.back().placement =
            &placements->emplace_back(Placement{.rule = input.rule, .name = input.name});
      continue;
    }
    Placement& placement = placements->emplace_back(Placement{layout.strides, layout.offset});
    arguments.back().placement = &placement;
    if (!input.is_array()) continue;
    const auto [lowest, highest] = input.lookup.bounds;
    step.inputs.push_back({buffer, dtype, {{highest + 1 - lowest}, {1}, lowest}});
    placement.offset -= lowest;
    if (!input.lookup.is_gather()) continue;
    placement.displaced_by =
        static_cast<int>(std::ranges::find(operands, input.lookup.displaced_by) - operands.begin());
    placement.unit = input.lookup.unit;
  }
  if (!placements->empty()) step.placements = placements;

  if (kind_ == Kind::kReduce) {
    ReduceAttributes reduce = *reduce_;
    reduce.reduction = &with_start(*reduce.reduction, *step.fused);
    reduce.arguments = arguments;
    reduce.takes_position = false;
    reduce.shape = shape_;
    step.set_attributes(reduce);
  } else {
    step.set_attributes(MapAttributes{step.fused.get(), shape_, arguments, &backend,
                                      over_rows ? axes_ : 0, per_row_outputs_});
  }
  return step;
}

}  // namespace numweft::tracing
