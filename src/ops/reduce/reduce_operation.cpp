#include "ops/reduce/reduce_operation.h"

#include <algorithm>
#include <bit>

#include "core/index_check.h"
#include "ir/arithmetic.h"
#include "ops/reduce/guarded_sum.h"
#include "ops/rule_helpers.h"
#include "primitives/map.h"
#include "primitives/reduce.h"

namespace numweft {
namespace {

void reduce_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& reduce = call.attributes.as<ReduceAttributes>();
  const Dims whole = reduce.shape_for(call.inputs[0].shape());
  Dims shape;
  for (int d = 0; d < whole.size(); ++d) {
    if (!has_axis(reduce.axes, d)) {
      shape.push_back(whole[d]);
    } else if (reduce.keepdims) {
      shape.push_back(1);
    }
  }
  const ir::Formula& finish = reduce.reduction->finish;
  for (int i = 0; i < finish.output_count(); ++i) results.push_back({shape, finish.output_type(i)});
}

void finish_identity(const ReduceAttributes& reduce, std::span<const Tensor> results) {
  const ir::Formula& finish = reduce.reduction->finish;
  const Dims& shape = results[0].shape();
  MapTask task{&finish, shape, {}};
  for (const Scalar& identity : reduce.reduction->identity) {
    const DType dtype = finish.inputs[task.operands.size()];
    task.operands.push_back(Access::of(encode("reduce", identity, dtype), dtype, shape));
  }
  task.operands.push_back(Access::of(reduce.parameter, finish.inputs.back(), shape));
  for (const Tensor& result : results) task.operands.push_back(Access::of(result, shape));
  run_map(backend_of(results[0]), task);
}

void evaluate_reduce(const Call& call, std::span<const Tensor> results) {
  run_reduction(call.attributes.as<ReduceAttributes>(), call.inputs, results);
}

Tensors batch_reduce(const Call& call, const Flags& batched, int64_t size) {
  ReduceAttributes reduce = call.attributes.as<ReduceAttributes>();
  Tensors inputs =
      aligned_batches(call.inputs, batched, call.inputs[0].ndim() - (batched[0] ? 1 : 0));
  inputs[0] = as_batch(inputs[0], batched[0], size);
  reduce.axes <<= 1;
  reduce.arguments = behind_batch(reduce.arguments);
  return apply_reduction(call.name(), inputs, reduce);
}

}  // namespace

const Operation kReduce{.name = "reduce",
                        .shape_rule = reduce_shape_rule,
                        .evaluate = evaluate_reduce,
                        .derivatives = &kReduceDerivatives,
                        .batching_rule = batch_reduce};

void run_reduction(const ReduceAttributes& reduce, std::span<const Tensor> inputs,
                   std::span<const Tensor> results, const ir::Formula* stored) {
  const Dims shape = reduce.shape_for(inputs[0].shape());
  if (element_count(shape) == 0) return finish_identity(reduce, results);

  const Dims order = axes_last(shape.size(), reduce.axes);
  // With braces, GCC would clear the operands' whole capacity.
  ReduceTask task;
  task.reduction = reduce.reduction;
  task.shape = permuted(shape, order);
  task.kept_rank = shape.size() - std::popcount(reduce.axes);
  task.parameter = reduce.parameter;
  task.run_fold = reduce.run_fold;
  task.stored = stored;
  const IndexChecks checks = add_accesses(task.operands, reduce.reduction->start,
                                          reduce.arguments_for(inputs.size()), inputs, shape);
  for (Access& operand : task.operands) operand.strides = permuted(operand.strides, order);
  if (reduce.takes_position) {
    task.operands.push_back(Access::position_in(task.shape, int64));
    std::fill_n(task.operands.back().strides.begin(), task.kept_rank, 0);
  }
  Dims strides = contiguous_strides(task.shape.slice(0, task.kept_rank));
  while (strides.size() < shape.size()) strides.push_back(0);
  for (const Tensor& result : results) {
    task.operands.push_back(Access::of(result, result.shape()));
    task.operands.back().strides = strides;
  }
  reduce.fold == Fold::kSum&& results.size() == 1
      ? run_guarded_sum(task, reduce.averages, results[0])
      : run_reduce(backend_of(inputs[0]), task);
  defer_checks(results, checks);
}

Tensor apply_reduce(std::string_view name, std::span<const Tensor> inputs,
                    const ReduceAttributes& attributes) {
  return apply({kReduce, inputs, Attributes(attributes), name});
}

Tensors apply_reduction(std::string_view name, std::span<const Tensor> inputs,
                        const ReduceAttributes& attributes) {
  return apply_many({kReduce, inputs, Attributes(attributes), name});
}

ir::Reduction sum_reduction(ir::Formula start, ir::Formula finish) {
  const int count = start.output_count();
  std::vector<DType> types;
  for (int i = 0; i < 2 * count; ++i) types.push_back(start.output_type(i % count));
  const auto add = [&](const ir::Values& x) {
    ir::Values sums;
    for (int i = 0; i < count; ++i) sums.push_back(x[i] + x[count + i]);
    return sums;
  };
  return {std::move(start), ir::make_formula("add", types, add), std::vector<Scalar>(count, 0),
          std::move(finish)};
}

ir::Reduction sum_reduction(const ir::Formula& start, const std::vector<DType>& results) {
  std::vector<DType> inputs;
  for (int i = 0; i < start.output_count(); ++i) inputs.push_back(start.output_type(i));
  inputs.push_back(int32);
  return sum_reduction(start, ir::make_formula("finish", inputs, [&](const ir::Values& x) {
                         ir::Values totals;
                         for (size_t i = 0; i < results.size(); ++i)
                           totals.push_back(ir::cast(x[i], results[i]));
                         return totals;
                       }));
}

int64_t reduced_count(const Dims& shape, uint32_t axes) {
  int64_t count = 1;
  for (int d = 0; d < shape.size(); ++d) count *= has_axis(axes, d) ? shape[d] : 1;
  return count;
}

}  // namespace numweft
