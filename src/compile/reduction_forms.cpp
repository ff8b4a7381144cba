#include "compile/reduction_forms.h"

#include "ir/arithmetic.h"

namespace numweft::tracing {
namespace {

using ir::Value;
using ir::Values;

/// The one operation that combines two accumulators, if that is all it takes.
std::optional<ir::Op> combining_op(const ir::Reduction& reduction) {
  const ir::Formula& combine = reduction.combine;
  if (combine.input_count() != 2 || combine.nodes.size() != 3) return std::nullopt;
  return combine.nodes[2].op;
}

}  // namespace

const ir::Formula* row_form_of(const ir::Reduction& reduction) {
  const std::optional<ir::Op> op = combining_op(reduction);
  const DType type = reduction.combine.inputs[0];
  if ((op != ir::Op::kAdd && op != ir::Op::kMaximum && op != ir::Op::kMinimum) ||
      (type != float32 && type != float64) || reduction.finish.output_count() != 1)
    return nullptr;
  return &reduction.start.derived.get(MemoKey("row form", &reduction), [&] {
    std::vector<DType> inputs = reduction.start.inputs;
    inputs.push_back(reduction.finish.inputs.back());
    return ir::make_plain_formula(reduction.start.name, inputs, [&](const Values& x) {
      ir::Builder& builder = *x[0].builder;
      const Value term = reduction.start(builder, {x.begin(), x.end() - 1})[0];
      // A reduction begins at +0, which is thus its sum of negative zeros.
      const Value total = op == ir::Op::kAdd       ? ir::row_sum(term) + 0
                          : op == ir::Op::kMaximum ? ir::row_max(term)
                                                   : -ir::row_max(-term);
      return reduction.finish(builder, {total, ir::uniform(x.back())});
    });
  });
}

const ir::Formula& unrolled(const ir::Reduction& reduction, int count) {
  return reduction.start.derived.get(MemoKey("unrolled", &reduction, count), [&] {
    const std::vector<DType>& each = reduction.start.inputs;
    std::vector<DType> inputs;
    for (int i = 0; i < count; ++i) inputs.insert(inputs.end(), each.begin(), each.end());
    inputs.push_back(reduction.finish.inputs.back());
    return ir::make_plain_formula(reduction.start.name, inputs, [&](const Values& x) {
      ir::Builder& builder = *x[0].builder;
      Values total;
      for (const DType type : reduction.accumulators())
        total.push_back(builder.constant(type, reduction.identity[total.size()]));
      for (auto first = x.begin(); first != x.end() - 1; first += std::ssize(each)) {
        for (const Value part : reduction.start(builder, {first, first + std::ssize(each)}))
          total.push_back(part);
        total = reduction.combine(builder, total);
      }
      total.push_back(x.back());
      return reduction.finish(builder, total);
    });
  });
}

const ir::Reduction& side_by_side(const ir::Reduction& reduction, int count) {
  return reduction.start.derived.get(MemoKey("side by side", &reduction, count), [&] {
    // `second` gives the position of the second input of each copy, if the formula has one.
    const auto repeated = [&](const ir::Formula& formula, int added, const auto& second) {
      std::vector<DType> inputs(count, formula.inputs[0]);
      inputs.insert(inputs.end(), added, formula.inputs.back());
      return ir::make_plain_formula(formula.name, inputs, [&](const Values& x) {
        Values results;
        for (int i = 0; i < count; ++i) {
          const Values arguments = added > 0 ? Values{x[i], x[second(i)]} : Values{x[i]};
          results.push_back(formula(*x[0].builder, arguments)[0]);
        }
        return results;
      });
    };
    const auto its_own = [&](int i) { return count + i; };
    return ir::Reduction{repeated(reduction.start, 0, its_own),
                         repeated(reduction.combine, count, its_own),
                         std::vector(count, reduction.identity[0]),
                         repeated(reduction.finish, 1, [&](int /*i*/) { return count; })};
  });
}

}  // namespace numweft::tracing
