// Finds the last of the writes to each place: by comparing a few with each other, by an atomic
// maximum of their positions, or where that would need too large a table, by sorting.

#include <cstdlib>
#include <numeric>

#include "backends/gpu/addressing.h"
#include "backends/gpu/index/collisions.h"
#include "backends/gpu/sort/sorts.h"

namespace numweft::gpu {
namespace {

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

/// Each write claims its place with its position, and then gives up if a later one has.
ir::Kernel build_claims(bool checks) {
  KernelBuilder builder;
  const Value count = builder.scalar(int32);
  const Value unit = builder.scalar(int32);
  const ir::Memory places = builder.write_buffer(int64);
  const ir::Memory claims = builder.write_buffer(int32);
  const Value own = builder.group() * ir::kGroupSize + builder.thread();
  const Value place = places.load(ir::minimum(own, count - 1));
  builder.when((own < count) & (place != IndexTask::kSkip), [&] {
    const Value slot = ir::cast(place, int32) / unit;
    if (!checks) return claims.atomic_max(slot, own);
    builder.when(claims.load(slot) != own,
                 [&] { places.store(own, ir::like(place, IndexTask::kSkip)); });
  });
  return builder.finish(checks ? "scatter_yield" : "scatter_claim");
}

/// The `places` are multiples of `unit`, and fewer than `slots` times that.
void keep_highest_positions(GpuBackend& backend, const Tensor& places, int64_t slots,
                            int64_t unit) {
  const Tensor claims = cleared(backend, slots, int32);
  Arguments arguments;
  arguments.integer(places.size());
  arguments.integer(unit);
  arguments.buffer(places);
  arguments.buffer(claims);
  for (const bool checks : {false, true}) {
    backend.kernel(MemoKey("claims", checks), [&] { return build_claims(checks); })
        .launch(ceil_div(places.size(), ir::kGroupSize), arguments);
  }
}

constexpr int kPerThread = 4;

Value position_of(KernelBuilder& builder, int item) {
  return (builder.group() * kPerThread + item) * ir::kGroupSize + builder.thread();
}

/// The positions of a thread, in a launch that covers `count` of them. One past the end repeats the
/// last.
Values own_positions(KernelBuilder& builder, Value count) {
  Values positions;
  for (int i = 0; i < kPerThread; ++i)
    positions.push_back(ir::minimum(position_of(builder, i), count - 1));
  return positions;
}

/// Leaves in each slot 1 more than the position of its last write.
ir::Kernel build_last_positions(OperandForm form) {
  KernelBuilder builder;
  const Values positions = own_positions(builder, builder.scalar(int32));
  const Value unit = builder.scalar(int32);
  const ir::Memory claims = builder.write_buffer(int32);
  const Operand offsets(builder, form, Operand::Role::kInput, 1, 0, int32);
  Values places;
  for (const Value position : positions)
    places.push_back(offsets.load_displacement(offsets.offset({position})));
  for (int i = 0; i < kPerThread; ++i) {
    builder.when(places[i] != IndexTask::kSkip,
                 [&] { claims.atomic_max(ir::cast(places[i], int32) / unit, positions[i] + 1); });
  }
  return builder.finish("scatter_claim");
}

ir::Kernel build_gather(OperandForm form, bool has_veto) {
  KernelBuilder builder;
  const Value count = builder.scalar(int32);
  const Values slots = own_positions(builder, count);
  const Value unit = builder.scalar(int32);
  const ir::Memory claims = builder.read_buffer(int32);
  const Operand dense(builder, form, Operand::Role::kInput, 1, 0, int32);
  const ir::Memory vector = builder.write_buffer(form.dtype);
  const Value may_write = has_veto ? builder.read_buffer(int64).load(ir::like(unit, 0)) == 0
                                   : builder.constant(bool_, true);
  Values winners;
  Values values;
  for (const Value slot : slots) winners.push_back(claims.load(slot));
  for (const Value winner : winners)
    values.push_back(dense.load(dense.offset({ir::maximum(winner - 1, 0)})));
  for (int i = 0; i < kPerThread; ++i) {
    builder.when(may_write & (position_of(builder, i) < count) & (winners[i] > 0),
                 [&] { vector.store(slots[i] * unit, values[i]); });
  }
  return builder.finish("scatter_winners");
}

}  // namespace

// Each place fetches the value that wins it. Scattered reads cost less than scattered writes, which
// must read the rest of each sector first.
bool gather_last_writes(GpuBackend& backend, const IndexTask& task) {
  constexpr int64_t kMostPlacesForAWrite = 8;
  const Access& vector = task.operands[IndexTask::kIndexed];
  const Access& offsets = task.operands[IndexTask::kOffsets];
  const Access& dense = task.operands[IndexTask::kDense];
  const int64_t count = element_count(task.shape);
  const int64_t unit = std::max<int64_t>(task.offset_unit, 1);
  const int64_t slots = ceil_div(task.offset_limit, unit);
  if (task.shape.size() != 1 || vector.strides[0] != 0 || !task.runs_forward ||
      slots > kMostPlacesForAWrite * count || task.offset_limit >= (1 << 30) ||
      index_type_for(task.shape, task.operands) != int32)
    return false;
  const Tensor claims = cleared(backend, slots, int32);
  const auto arguments_for = [&](int64_t items, const Access& operand) {
    Arguments arguments;
    arguments.integer(items);
    arguments.integer(unit);
    arguments.buffer(claims);
    Operand::pass(arguments, operand);
    return arguments;
  };
  constexpr int64_t kTile = int64_t{kPerThread} * ir::kGroupSize;
  const OperandForm of_offsets = OperandForm::of(offsets, 0, 1);
  backend
      .kernel(MemoKey("last positions", of_offsets.code()),
              [&] { return build_last_positions(of_offsets); })
      .launch(ceil_div(count, kTile), arguments_for(count, offsets));
  Arguments arguments = arguments_for(slots, dense);
  arguments.buffer(*vector.storage, vector.offset, vector.dtype);
  if (task.is_all_or_nothing) arguments.buffer(*offsets.report, offsets.report_offset, int64);
  const OperandForm of_dense = OperandForm::of(dense, 0, 1);
  backend
      .kernel(MemoKey("winners", of_dense.code(), task.is_all_or_nothing),
              [&] { return build_gather(of_dense, task.is_all_or_nothing); })
      .launch(ceil_div(slots, kTile), arguments);
  return true;
}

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
  const int64_t reach = task.offset_limit;
  Access& offsets = task.operands[IndexTask::kOffsets];
  Access walked{Access::Kind::kIndex, int64, nullptr, 0, Dims::filled(task.shape.size(), 0)};
  Dims shape = task.shape;
  for (int d = 0; d < shape.size(); ++d) {
    // Writes that share an offset collide only if nothing else tells their places apart.
    if (offsets.strides[d] == 0 && task.operands[IndexTask::kIndexed].strides[d] != 0) {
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
  // A table of all places is worth clearing if a fair part of it is used.
  constexpr int64_t kMostPlacesForAWrite = 32;
  const int64_t unit = std::max<int64_t>(task.offset_unit, 1);
  if (task.runs_forward && reach < (1 << 30) && count < (1 << 30) &&
      reach / unit / kMostPlacesForAWrite <= count) {
    keep_highest_positions(backend, places, ceil_div(reach, unit), unit);
    return places;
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

}  // namespace numweft::gpu
