// Short rows are padded to a power of two and sorted by a bitonic network, as many to a workgroup
// as fit. Positions break ties, which makes it stable. Much work gets a network in registers, which
// is compiled for its length. The rest shares a slower one in shared memory.

#include <bit>

#include "backends/gpu/addressing.h"
#include "backends/gpu/sort/bitonic_network.h"
#include "backends/gpu/sort/sorts.h"

namespace numweft::gpu {
namespace {

ir::Kernel build_bitonic(const SortTask& task, DType index_type, int capacity) {
  const DType dtype = task.input.dtype();
  KernelBuilder builder;
  const Value rows = builder.scalar(index_type);
  const Value length = builder.scalar(int32);
  const Value levels = builder.scalar(int32);
  const ir::Memory input = builder.read_buffer(dtype);
  const ir::Memory values = task.values ? builder.write_buffer(dtype) : ir::Memory();
  const ir::Memory indices = task.indices ? builder.write_buffer(int64) : ir::Memory();
  const ir::Memory keys = builder.shared(itemsize(dtype) == 8 ? uint64 : uint32, capacity);
  const ir::Memory positions = builder.shared(int32, capacity);
  const Value padded = 1 << levels;

  const auto for_each_slot =
      [&](FunctionRef<void(Value slot, Value row_start, Value column, Value inside)> visit) {
        builder.loop(
            builder.thread(), builder.constant(int32, capacity), ir::kGroupSize, [&](Value slot) {
              const Value row =
                  ir::cast(builder.group(), index_type) * ir::cast(capacity >> levels, index_type) +
                  ir::cast(slot >> levels, index_type);
              const Value column = slot & (padded - 1);
              visit(slot, row * ir::cast(length, index_type), column,
                    (row < rows) & (column < length));
            });
      };
  for_each_slot([&](Value slot, Value row_start, Value column, Value inside) {
    const auto load = [&] {
      return Values{
          ir::sort_key(input.load(row_start + ir::cast(column, index_type)), task.descending)};
    };
    keys.store(slot, builder.guarded(inside, load,
                                     {builder.constant(keys.type(), highest_of(keys.type()))})[0]);
    positions.store(slot, column);
  });
  builder.barrier();

  // The first step of each level compares mirror images, so that every comparison points one way.
  builder.loop(0, levels, 1, [&](Value level) {
    builder.loop(0, level + 1, 1, [&](Value step) {
      const Value distance = 1 << (level - step);
      for (int i = 0; i < capacity / 2; i += ir::kGroupSize) {
        const Value pair = builder.thread() + i;
        const Value low = pair + (pair & -distance);
        const Value high = low ^ ir::select(step == 0, 2 * distance - 1, distance);
        const Values first{keys.load(low), positions.load(low)};
        const Values second{keys.load(high), positions.load(high)};
        builder.when((second[0] < first[0]) | ((second[0] == first[0]) & (second[1] < first[1])),
                     [&] {
                       keys.store(low, second[0]);
                       positions.store(low, second[1]);
                       keys.store(high, first[0]);
                       positions.store(high, first[1]);
                     });
      }
      builder.barrier();
    });
  });

  for_each_slot([&](Value slot, Value row_start, Value column, Value inside) {
    builder.when(inside, [&] {
      const Value source = positions.load(slot);
      const Value place = row_start + ir::cast(column, index_type);
      if (task.values) values.store(place, input.load(row_start + ir::cast(source, index_type)));
      if (task.indices) indices.store(place, ir::cast(source, int64));
    });
  });
  return builder.finish("bitonic_sort");
}

ir::Kernel build_unrolled(const SortTask& task, DType index_type, int padded, int subgroup) {
  constexpr int kHeld = kLongestShortRow / ir::kGroupSize;
  const DType dtype = task.input.dtype();
  const int team = padded / kHeld;
  KernelBuilder builder;
  const Value rows = builder.scalar(index_type);
  const Value length = builder.scalar(int32);
  const ir::Memory input = builder.read_buffer(dtype);
  const ir::Memory values = task.values ? builder.write_buffer(dtype) : ir::Memory();
  const ir::Memory indices = task.indices ? builder.write_buffer(int64) : ir::Memory();
  // A key shares a word with its position, if there is room.
  const DType word = itemsize(dtype) <= 2 ? uint32 : uint64;
  const bool packs = itemsize(dtype) < 8;
  std::vector scratch{builder.shared(word, kLongestShortRow)};
  const ir::Memory sources = builder.shared(uint32, kLongestShortRow);
  if (!packs) scratch.push_back(sources);

  const Value member = builder.thread() & (team - 1);
  const Value row = ir::cast(builder.group(), index_type) * (ir::kGroupSize / team) +
                    ir::cast(builder.thread() / team, index_type);
  const auto place = [&](Value column) {
    return ir::minimum(row, rows - 1) * ir::cast(length, index_type) + ir::cast(column, index_type);
  };
  std::vector<Values> keys;
  for (int i = 0; i < kHeld; ++i) {
    const Value column = member + i * team;
    const Value own =
        ir::sort_key(input.load(place(ir::minimum(column, length - 1))), task.descending);
    const Value key = ir::select(column < length, ir::cast(own, word), highest_of(word));
    keys.push_back(packs ? Values{key << 4 * itemsize(word) | ir::cast(column, word)}
                         : Values{key, ir::cast(column, uint32)});
  }
  keys = sorted_in_team(builder, keys, team, subgroup, scratch);

  // The positions pass through shared memory, so that the stores are coalesced. The runs are
  // rotated there, so that they do not meet in one bank.
  const auto slot = [](Value position) { return position ^ (position >> 5 & (kHeld - 1)); };
  builder.barrier();
  for (int i = 0; i < kHeld; ++i)
    sources.store(slot(builder.thread() * kHeld + i),
                  ir::cast(keys[i].back(), uint32) & (padded - 1));
  builder.barrier();
  for (int i = 0; i < kHeld; ++i) {
    const Value column = member + i * team;
    builder.when((row < rows) & (column < length), [&] {
      const Value source = sources.load(slot((builder.thread() - member) * kHeld + column));
      if (task.values) values.store(place(column), input.load(place(source)));
      if (task.indices) indices.store(place(column), ir::cast(source, int64));
    });
  }
  return builder.finish("bitonic_sort");
}

}  // namespace

void sort_short_rows(GpuBackend& backend, const SortTask& task) {
  constexpr int64_t kWorthAKernel = 1 << 19;
  constexpr int64_t kShortestUnrolled = kLongestShortRow / ir::kGroupSize;
  const auto padded = static_cast<int>(power_of_two_above(task.length()));
  // A software rasteriser takes many seconds to compile a large network.
  const bool unrolls = task.input.size() >= kWorthAKernel && padded >= kShortestUnrolled &&
                       (!backend.hardware().is_software || padded <= 32);
  const int capacity =
      padded <= 2 * ir::kGroupSize && !unrolls ? 2 * ir::kGroupSize : kLongestShortRow;
  const DType index_type = index_type_for(task.input);
  Arguments arguments;
  arguments.integer(task.rows());
  arguments.integer(task.length());
  if (!unrolls) arguments.integer(std::countr_zero(static_cast<unsigned>(padded)));
  arguments.buffer(task.input);
  if (task.values) arguments.buffer(*task.values);
  if (task.indices) arguments.buffer(*task.indices);
  const MemoKey key("bitonic", task.input.dtype(), task.descending, task.values.has_value(),
                    task.indices.has_value(), index_type, capacity, unrolls ? padded : 0);
  const auto build = [&] {
    return unrolls ? build_unrolled(task, index_type, padded, backend.hardware().subgroup)
                   : build_bitonic(task, index_type, capacity);
  };
  backend.kernel(key, build).launch(ceil_div(task.rows(), capacity / padded), arguments);
}

void GpuBackend::sort(const SortTask& task) {
  if (task.length() <= kLongestShortRow) return sort_short_rows(*this, task);
  if (!sort_in_batches(*this, task)) radix_sort(*this, task);
}

}  // namespace numweft::gpu
