// Scatter.

#include <algorithm>

#include "backends/gpu/addressing.h"
#include "backends/gpu/index/collisions.h"
#include "backends/gpu/sort/sorts.h"

namespace numweft::gpu {
namespace {

constexpr int kChunksPerThread = 2;

/// With `has_veto`, the last argument is a report of bad indices, and nothing is written unless it
/// is empty.
ir::Kernel build_scatter(const OperandForms& forms, int rank, DType index_type, int width,
                         bool has_veto) {
  KernelBuilder builder;
  const Value count = builder.scalar(index_type);
  const Unravel unravel(builder, rank, index_type);
  const auto declare = [&](int operand, bool written) {
    return Operand(builder, forms[operand],
                   written ? Operand::Role::kOutput : Operand::Role::kInput, rank, rank - 1,
                   index_type);
  };
  const Operand indexed = declare(IndexTask::kIndexed, true);
  const Operand offsets = declare(IndexTask::kOffsets, false);
  const Operand dense = declare(IndexTask::kDense, false);
  const Value may_write = has_veto
                              ? builder.read_buffer(int64).load(builder.constant(int32, 0)) == 0
                              : builder.constant(bool_, true);

  struct Move {
    Value wanted;
    Value destination;
    Values values;
  };
  std::vector<Move> moves;
  for (int i = 0; i < kChunksPerThread; ++i) {
    const Value chunk =
        (ir::cast(builder.group(), index_type) * kChunksPerThread + i) * ir::kGroupSize +
        ir::cast(builder.thread(), index_type);
    Values place = unravel(ir::minimum(chunk, count - 1));
    place.back() = place.back() * width;
    const Value offset = offsets.load_displacement(offsets.offset(place));
    moves.push_back({may_write & (chunk < count) & (offset != IndexTask::kSkip),
                     indexed.offset(place) + ir::cast(offset, index_type),
                     dense.load_chunk(dense.offset(place), width)});
  }
  for (const Move& move : moves)
    builder.when(move.wanted, [&] { indexed.store_chunk(move.destination, move.values); });
  return builder.finish("scatter");
}

void launch_scatter(GpuBackend& backend, const IndexTask& task, const Access* checked = nullptr) {
  const int last = task.shape.size() - 1;
  const bool moves_runs = task.operands[IndexTask::kOffsets].strides[last] == 0;
  int width = moves_runs ? std::min(kVectorBytes / itemsize(task.operands[0].dtype), 8) : 1;
  while (task.shape[last] % width != 0 || task.offset_unit % width != 0) width /= 2;
  const DType index_type =
      task.offset_limit < (1 << 30) ? index_type_for(task.shape, task.operands) : int64;

  Dims chunks = task.shape;
  chunks[last] /= width;
  MemoKey key("scatter", last, index_type, width, checked != nullptr);
  OperandForms forms;
  Arguments arguments;
  arguments.integer(element_count(chunks));
  Unravel::pass(arguments, chunks, index_type);
  for (const Access& operand : task.operands) {
    forms.push_back(OperandForm::of(operand, last, width));
    key.add(forms.back().code());
    Operand::pass(arguments, operand);
  }
  if (checked != nullptr) arguments.buffer(*checked->report, checked->report_offset, int64);
  backend
      .kernel(key,
              [&] { return build_scatter(forms, last + 1, index_type, width, checked != nullptr); })
      .launch(ceil_div(element_count(chunks), int64_t{kChunksPerThread} * ir::kGroupSize),
              arguments);
}

/// The methods come in the order of their launches: one, a dozen for much work, two, and four.
void add(GpuBackend& backend, const IndexTask& task) {
  // Single elements have a key each, which is too much for every workgroup to read.
  if (task.shape.size() == 1 && add_in_shared_memory(backend, task)) return;
  if (add_few_rows(backend, task) || add_rows(backend, task)) return;
  if (!add_in_shared_memory(backend, task)) scatter_add(backend, task);
}

}  // namespace

void GpuBackend::scatter(const IndexTask& task) {
  if (task.limits != nullptr) return count_in_bins(*this, task);
  if (task.adds) return add(*this, task);
  if (!task.may_repeat || !task.operands[IndexTask::kDense].in_memory())
    return launch_scatter(*this, task);
  if (gather_last_writes(*this, task)) return;
  IndexTask unique = task;
  const Tensor offsets = drop_overwritten(*this, unique);
  launch_scatter(*this, unique,
                 task.is_all_or_nothing ? &task.operands[IndexTask::kOffsets] : nullptr);
}

}  // namespace numweft::gpu
