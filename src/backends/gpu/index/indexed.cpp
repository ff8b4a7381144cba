// Scatter.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "backends/gpu/addressing.h"
#include "ir/formula.h"
#include "primitives/index.h"
#include "primitives/map.h"
#include "primitives/sort.h"

namespace numweft::gpu {
namespace {

constexpr int kChunksPerThread = 2;

ir::Kernel build_scatter(const OperandForms& forms, int rank, DType index_type, int width) {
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
    moves.push_back({(chunk < count) & (offset != IndexTask::kSkip),
                     indexed.offset(place) + ir::cast(offset, index_type),
                     dense.load_chunk(dense.offset(place), width)});
  }
  for (const Move& move : moves)
    builder.when(move.wanted, [&] { indexed.store_chunk(move.destination, move.values); });
  return builder.finish("scatter");
}

void launch_scatter(GpuBackend& backend, const IndexTask& task) {
  const int last = task.shape.size() - 1;
  const bool moves_runs = task.operands[IndexTask::kOffsets].strides[last] == 0;
  int width = moves_runs ? std::min(kVectorBytes / itemsize(task.operands[0].dtype), 8) : 1;
  while (task.shape[last] % width != 0 || task.offset_unit % width != 0) width /= 2;
  const DType index_type =
      task.offset_limit < (1 << 30) ? index_type_for(task.shape, task.operands) : int64;

  Dims chunks = task.shape;
  chunks[last] /= width;
  MemoKey key("scatter", last, index_type, width);
  OperandForms forms;
  Arguments arguments;
  arguments.integer(element_count(chunks));
  Unravel::pass(arguments, chunks, index_type);
  for (const Access& operand : task.operands) {
    forms.push_back(OperandForm::of(operand, last, width));
    key.add(forms.back().code());
    Operand::pass(arguments, operand);
  }
  backend.kernel(key, [&] { return build_scatter(forms, last + 1, index_type, width); })
      .launch(ceil_div(element_count(chunks), int64_t{kChunksPerThread} * ir::kGroupSize),
              arguments);
}

/// Up to this many destinations, each is compared with all later ones. That is one launch, where
/// sorting them takes several.
constexpr int64_t kMostCompared = 2048;

/// The destinations, with `kSkip` for each that comes again later.
Tensor last_of_each(GpuBackend& backend, const Tensor& places) {
  const auto build = [] {
    KernelBuilder builder;
    const Value count = builder.scalar(int32);
    const ir::Memory from = builder.read_buffer(int64);
    const ir::Memory to = builder.write_buffer(int64);
    const Value own = builder.group() * ir::kGroupSize + builder.thread();
    builder.when(own < count, [&] {
      const Value place = from.load(own);
      const ir::Variable kept(place);
      const auto compare = [&](Value later) {
        kept.set(ir::select(from.load(later) == place, IndexTask::kSkip, kept.get()));
      };
      builder.loop(own + 1, count, 1, compare, /*unroll=*/8);
      to.store(own, kept.get());
    });
    return builder.finish("scatter_compare");
  };
  Tensor kept = allocate_tensor("scatter", places.shape(), int64, backend);
  Arguments arguments;
  arguments.integer(places.size());
  arguments.buffer(places);
  arguments.buffer(kept);
  arguments.expect_rounds({places.size()});
  backend.kernel(MemoKey("last of each"), build)
      .launch(ceil_div(places.size(), ir::kGroupSize), arguments);
  return kept;
}

/// Makes the last write win where indices repeat, although threads write in no order. The
/// destinations are sorted, and all but the last of each become `kSkip`. The task's new offsets,
/// which are returned, include the strides of the dimensions along which they vary.
Tensor drop_overwritten(GpuBackend& backend, IndexTask& task) {
  // They are never destroyed, as the devices that hold their kernels may be gone by then.
  static const ir::Formula& kSum =
      *new ir::Formula(ir::make_formula("scatter_places", {int64, int64}, [](const Values& x) {
        return Values{ir::select(x[0] == IndexTask::kSkip, x[0], x[0] + x[1])};
      }));
  static const ir::Formula& kKeepLast =
      *new ir::Formula(ir::make_formula("scatter_last", {int64, int64}, [](const Values& x) {
        return Values{ir::select(x[0] == x[1], IndexTask::kSkip, x[0])};
      }));
  Access& offsets = task.operands[IndexTask::kOffsets];
  Access walked{Access::Kind::kIndex, int64, nullptr, 0, Dims::filled(task.shape.size(), 0)};
  Dims shape = task.shape;
  for (int d = 0; d < shape.size(); ++d) {
    if (offsets.strides[d] == 0) {
      shape[d] = 1;
    } else {
      std::swap(walked.strides[d], task.operands[IndexTask::kIndexed].strides[d]);
      task.offset_limit += std::abs(walked.strides[d]) * shape[d];
      task.offset_unit = std::gcd(task.offset_unit, walked.strides[d]);
    }
  }
  const int64_t count = element_count(shape);
  const auto vector = [&] { return allocate_tensor("scatter", {count}, int64, backend); };
  Tensor places = vector();
  Access all_places = Access::of(places, {count});
  all_places.strides = contiguous_strides(shape);
  MapTask sum{&kSum, shape, {offsets, walked, all_places}};
  run_map(backend, sum);
  offsets = all_places;
  offsets.strides = broadcast_strides(shape, all_places.strides, shape);
  if (count <= kMostCompared) {
    Tensor kept = last_of_each(backend, places);
    offsets.storage = kept.internal().storage.get();
    return kept;
  }

  const SortTask sorted{places, false, vector(), vector()};
  backend.sort(sorted);
  // The last in sorted order has no successor, and keeps the place that it has.
  const Tensor kept = vector();
  const auto from = [&](const Tensor& x, int64_t first) {
    return Access{Access::Kind::kMemory, int64, x.internal().storage.get(), first, {1}};
  };
  MapTask keep{
      &kKeepLast, {count - 1}, {from(*sorted.values, 0), from(*sorted.values, 1), from(kept, 0)}};
  run_map(backend, keep);
  IndexTask unsort{
      {count - 1}, {from(places, 0), from(*sorted.indices, 0), from(kept, 0)}, 1, count};
  unsort.operands[IndexTask::kIndexed].strides = {0};
  run_scatter(backend, unsort);
  return places;
}

}  // namespace

void GpuBackend::scatter(const IndexTask& task) {
  if (!task.may_repeat || !task.operands[IndexTask::kDense].in_memory())
    return launch_scatter(*this, task);
  IndexTask unique = task;
  const Tensor offsets = drop_overwritten(*this, unique);
  launch_scatter(*this, unique);
}

}  // namespace numweft::gpu
