#include "primitives/reduce.h"

#include "core/backend.h"

namespace numweft {

void run_reduce(Backend& backend, ReduceTask& task) {
  // Drop the dimensions of size 1 first. `merge_dimensions` inserts one if the kept or the reduced
  // dimensions are missing, and the shape must have room for it.
  for (int d = task.shape.size() - 1; d >= 0; --d) {
    if (task.shape[d] != 1) continue;
    task.shape.erase(d);
    for (Access& operand : task.operands) operand.strides.erase(d);
    if (d < task.kept_rank) --task.kept_rank;
  }
  merge_dimensions(task.shape, task.operands, task.kept_rank, task.shape.size(), 0);
  task.kept_rank = merge_dimensions(task.shape, task.operands, 0, task.kept_rank, 0);
  backend.reduce(task);
}

PartialResults::PartialResults(Backend& backend, const ReduceTask& task, int64_t segments)
    : merge{&ir::merge_of(*task.reduction), {task.outputs(), segments}, 1, {}, task.parameter} {
  for (const DType dtype : task.reduction->accumulators()) {
    buffers.push_back(allocate_tensor("reduce", {segments, task.outputs()}, dtype, backend));
    merge.operands.push_back(Access::of(buffers.back(), buffers.back().shape()));
    merge.operands.back().strides = {1, task.outputs()};
  }
  for (int i = task.reduction->start.input_count(); i < task.operands.size(); ++i) {
    merge.operands.push_back(task.operands[i]);
    merge.operands.back().strides = {1, 0};
  }
}

}  // namespace numweft
