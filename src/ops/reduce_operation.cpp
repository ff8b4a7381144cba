#include "ops/reduce_operation.h"

#include "core/primitives.h"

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

  ReduceTask task{reduce.reduction, {}, 0, {}, reduce.parameter};
  Access input = Access::of(x, x.shape());
  Access output = Access::of(results[0], results[0].shape());
  input.strides = {};
  for (const bool folded : {false, true}) {
    for (int d = 0; d < x.ndim(); ++d) {
      if (has_axis(reduce.axes, d) != folded) continue;
      task.shape.push_back(x.shape()[d]);
      input.strides.push_back(x.strides()[d]);
    }
    if (!folded) task.kept_rank = task.shape.size();
  }
  output.strides = contiguous_strides(task.shape.slice(0, task.kept_rank));
  while (output.strides.size() < x.ndim()) output.strides.push_back(0);
  task.operands = {input, output};
  run_reduce(backend_of(x), task);
}

constexpr Operation kReduce{
    .name = "reduce", .shape_rule = reduce_shape_rule, .evaluate = evaluate_reduce};

}  // namespace

Tensor apply_reduce(std::string_view name, const Tensor& x, const ReduceAttributes& attributes) {
  return apply({kReduce, {&x, 1}, Attributes(attributes), name});
}

int64_t reduced_count(const Dims& shape, uint32_t axes) {
  int64_t count = 1;
  for (int d = 0; d < shape.size(); ++d) count *= has_axis(axes, d) ? shape[d] : 1;
  return count;
}

}  // namespace numweft
