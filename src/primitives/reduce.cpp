#include "primitives/reduce.h"

#include "core/backend.h"

namespace numweft {
namespace {

/// `reduction`, with its accumulators as its outputs.
const ir::Reduction& unfinished(const ir::Reduction& reduction) {
  return reduction.start.derived.get(MemoKey("unfinished", &reduction), [&] {
    const auto accumulators = [](const ir::Values& x) {
      return ir::Values(x.begin(), x.end() - 1);
    };
    ir::Reduction made = reduction;
    made.finish = ir::make_plain_formula("keep", reduction.finish.inputs, accumulators);
    return made;
  });
}

/// Whether short runs of each output alternate in memory, as the groups of a channels-last image
/// do.
bool interleaves_outputs(const ReduceTask& task) {
  const Access& input = task.operands[0];
  const int64_t run = task.shape.back();
  const int kept = task.kept_rank - 1;
  return task.stored == nullptr && input.in_memory() && input.strides.back() == 1 && run <= 64 &&
         task.shape[kept] > 1 && input.strides[kept] == run && task.length() >= 32 * run &&
         !task.reduction->locates &&
         task.reduction->start.input_count() + std::ssize(task.reduction->identity) <=
             kMaxMemoryOperands;
}

/// Keeps the last dimension in a first pass, which then reads whole rows, and folds it in a second.
void reduce_last_dimension_later(Backend& backend, const ReduceTask& task) {
  const Dims kept = joined(task.shape.slice(0, task.kept_rank), {task.shape.back()});
  Dims order = axes_last(task.shape.size() - 1, 0);
  order.insert(task.kept_rank, order.size());
  const int inputs = task.reduction->start.input_count();
  ReduceTask first{&unfinished(*task.reduction),
                   permuted(task.shape, order),
                   kept.size(),
                   {},
                   task.parameter,
                   task.run_fold};
  ReduceTask second{&ir::merge_of(*task.reduction), kept, task.kept_rank, {}, task.parameter};
  for (int i = 0; i < inputs; ++i) {
    first.operands.push_back(task.operands[i]);
    first.operands.back().strides = permuted(task.operands[i].strides, order);
  }
  Tensors partials;
  for (const DType dtype : task.reduction->accumulators()) {
    partials.push_back(allocate_tensor("reduce", kept, dtype, backend));
    second.operands.push_back(Access::of(partials.back(), kept));
    first.operands.push_back(second.operands.back());
    while (first.operands.back().strides.size() < order.size())
      first.operands.back().strides.push_back(0);
  }
  for (int i = inputs; i < task.operands.size(); ++i) {
    second.operands.push_back(task.operands[i]);
    second.operands.back().strides = task.operands[i].strides.slice(0, kept.size());
  }
  run_reduce(backend, first);
  run_reduce(backend, second);
}

}  // namespace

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
  interleaves_outputs(task) ? reduce_last_dimension_later(backend, task) : backend.reduce(task);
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
