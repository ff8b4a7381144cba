#include "primitives/primitives.h"

#include <cstdlib>
#include <utility>

#include "core/backend.h"
#include "ir/formula.h"

namespace numweft {

Access Access::of(const Tensor& x, const Dims& shape) {
  const TensorData& data = x.internal();
  return {Kind::kMemory, data.dtype, data.storage.get(), data.layout.offset,
          broadcast_strides(data.layout.shape, data.layout.strides, shape)};
}

Access Access::of(const ElementBits& value, DType dtype, const Dims& shape) {
  return {Kind::kScalar, dtype, nullptr, 0, Dims::filled(shape.size(), 0), value};
}

Access Access::position_in(const Dims& shape, DType dtype) {
  return {Kind::kIndex, dtype, nullptr, 0, contiguous_strides(shape)};
}

int merge_dimensions(Dims& shape, Accesses& operands, int first, int last, int leader) {
  const auto erase = [&](int d) {
    shape.erase(d);
    for (Access& operand : operands) operand.strides.erase(d);
    --last;
  };
  for (int d = last - 1; d >= first; --d) {
    if (shape[d] == 1) erase(d);
  }
  if (first == last) {
    shape.insert(first, 1);
    for (Access& operand : operands) operand.strides.insert(first, 0);
    return 1;
  }

  // A broadcast dimension goes outside, where a stride of 0 does not get in the way of vectors.
  const auto step = [&](int d) {
    return static_cast<uint64_t>(std::abs(operands[leader].strides[d])) - 1;
  };
  for (int next = first + 1; next < last; ++next) {
    for (int d = next; d > first && step(d - 1) < step(d); --d) {
      std::swap(shape[d - 1], shape[d]);
      for (Access& operand : operands) std::swap(operand.strides[d - 1], operand.strides[d]);
    }
  }

  for (int d = last - 1; d > first; --d) {
    bool even = true;
    for (const Access& operand : operands) {
      even = even && operand.strides[d - 1] == operand.strides[d] * shape[d];
    }
    if (even) {
      shape[d] *= shape[d - 1];
      erase(d - 1);
    }
  }
  return last - first;
}

int transposed_dimension(const Accesses& operands, int first, int last) {
  for (const Access& operand : operands) {
    if (!operand.in_memory()) continue;
    int closest = last - 1;
    for (int d = first; d < last - 1; ++d) {
      const int64_t step = std::abs(operand.strides[d]);
      if (step != 0 && step < std::abs(operand.strides[closest])) closest = d;
    }
    if (closest != last - 1) return closest;
  }
  return -1;
}

void run_map(Backend& backend, MapTask& task) {
  if (element_count(task.shape) == 0) return;
  merge_dimensions(task.shape, task.operands, 0, task.shape.size(), task.operands.size() - 1);
  backend.map(task);
}

void run_copy(Backend& backend, const Dims& shape, const Access& source,
              const Access& destination) {
  MapTask task{&ir::cast_formula(source.dtype, destination.dtype), shape, {source, destination}};
  run_map(backend, task);
}

void run_copy(const Tensor& source, const Tensor& destination) {
  const Dims& shape = destination.shape();
  run_copy(backend_of(destination), shape, Access::of(source, shape),
           Access::of(destination, shape));
}

void run_reduce(Backend& backend, ReduceTask& task) {
  // Ones go first, so that the dimension which stands in for an empty group always has room.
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

void run_scan(Backend& backend, ScanTask& task) {
  if (element_count(task.shape) == 0) return;
  merge_dimensions(task.shape, task.operands, 0, task.shape.size() - 1, 1);
  backend.scan(task);
}

namespace {

/// Keeps the row-major order of the points.
bool merge_in_order(IndexTask& task) {
  if (element_count(task.shape) == 0) return false;
  task.operands.push_back(Access::position_in(task.shape, int64));
  merge_dimensions(task.shape, task.operands, 0, task.shape.size(), task.operands.size() - 1);
  task.operands.pop_back();
  return true;
}

}  // namespace

void run_gather(Backend& backend, IndexTask& task) {
  if (merge_in_order(task)) backend.gather(task);
}

void run_scatter(Backend& backend, IndexTask& task) {
  if (merge_in_order(task)) backend.scatter(task);
}

Matrices Matrices::of(const Access& access) {
  const Dims& strides = access.strides;
  return {access.storage,           access.dtype, access.offset,
          {strides[0], strides[1]}, strides[2],   strides[3]};
}

Access Matrices::access() const {
  return {Access::Kind::kMemory,
          dtype,
          storage,
          offset,
          {batch_strides[0], batch_strides[1], row_stride, column_stride}};
}

Accesses MatmulTask::epilogue_inputs() const {
  Accesses inputs;
  for (const Matrices& operand : epilogue_operands) inputs.push_back(operand.access());
  for (const ElementBits& scalar : epilogue_scalars)
    inputs.push_back(Access::of(scalar, epilogue->inputs[1 + inputs.size()], result_shape()));
  return inputs;
}

}  // namespace numweft
