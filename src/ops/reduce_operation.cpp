#include "ops/reduce_operation.h"

#include <algorithm>
#include <bit>

#include "core/primitives.h"
#include "ir/arithmetic.h"

namespace numweft {
namespace {

void reduce_shape_rule(const Call& call, ResultSpecs& results) {
  const auto& reduce = call.attributes.as<ReduceAttributes>();
  const Dims& whole = call.inputs[0].shape();
  Dims shape;
  for (int d = 0; d < whole.size(); ++d) {
    if (!has_axis(reduce.axes, d)) {
      shape.push_back(whole[d]);
    } else if (reduce.keepdims) {
      shape.push_back(1);
    }
  }
  results.push_back({shape, reduce.reduction->finish.output_type(0)});
}

void finish_identity(const ReduceAttributes& reduce, const Tensor& result) {
  const ir::Formula& finish = reduce.reduction->finish;
  const Dims& shape = result.shape();
  MapTask task{&finish, shape, {}};
  for (const Scalar& identity : reduce.reduction->identity) {
    const DType dtype = finish.inputs[task.operands.size()];
    task.operands.push_back(Access::of(encode("reduce", identity, dtype), dtype, shape));
  }
  task.operands.push_back(Access::of(reduce.parameter, finish.inputs.back(), shape));
  task.operands.push_back(Access::of(result, shape));
  run_map(backend_of(result), task);
}

void evaluate_reduce(const Call& call, std::span<const Tensor> results) {
  const auto& reduce = call.attributes.as<ReduceAttributes>();
  const Tensor& x = call.inputs[0];
  if (x.size() == 0) return finish_identity(reduce, results[0]);

  const Dims order = axes_last(x.ndim(), reduce.axes);
  ReduceTask task{reduce.reduction,
                  permuted(x.shape(), order),
                  x.ndim() - std::popcount(reduce.axes),
                  {},
                  reduce.parameter};
  for (const Tensor& input : call.inputs) {
    task.operands.push_back(Access::of(input, x.shape()));
    task.operands.back().strides = permuted(task.operands.back().strides, order);
  }
  if (reduce.takes_position) {
    task.operands.push_back(Access::position_in(task.shape, int64));
    std::fill_n(task.operands.back().strides.begin(), task.kept_rank, 0);
  }
  Access output = Access::of(results[0], results[0].shape());
  output.strides = contiguous_strides(task.shape.slice(0, task.kept_rank));
  while (output.strides.size() < x.ndim()) output.strides.push_back(0);
  task.operands.push_back(output);
  run_reduce(backend_of(x), task);
}

constexpr Operation kReduce{
    .name = "reduce", .shape_rule = reduce_shape_rule, .evaluate = evaluate_reduce};

}  // namespace

Tensor apply_reduce(std::string_view name, std::span<const Tensor> inputs,
                    const ReduceAttributes& attributes) {
  return apply({kReduce, inputs, Attributes(attributes), name});
}

ir::Reduction sum_reduction(ir::Formula start, ir::Formula finish) {
  const DType type = start.output_type(0);
  return {std::move(start),
          ir::make_formula("add", {type, type},
                           [](const ir::Values& x) { return ir::Values{x[0] + x[1]}; }),
          {0},
          std::move(finish)};
}

int64_t reduced_count(const Dims& shape, uint32_t axes) {
  int64_t count = 1;
  for (int d = 0; d < shape.size(); ++d) count *= has_axis(axes, d) ? shape[d] : 1;
  return count;
}

}  // namespace numweft
