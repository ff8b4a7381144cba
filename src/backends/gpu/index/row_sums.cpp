// A scatter that adds whole rows. There are few keys for so many values, so it sorts the rows by
// destination, and then reads each value once, with no atomics. A thread adds up one column of a
// chunk of the sorted rows. A run that began in an earlier chunk leaves a carry, and the carries
// are rows for the next level of the same kernel.

#include "backends/gpu/addressing.h"
#include "backends/gpu/index/collisions.h"
#include "backends/gpu/sort/sorts.h"
#include "backends/gpu/team.h"

namespace numweft::gpu {
namespace {

constexpr int kChunk = 32;
/// A thread has this many loads in flight.
constexpr int kBatch = 8;
/// The key of a row that goes nowhere.
constexpr int32_t kNoKey = -1;

struct Form {
  DType dtype;
  DType key_type;
  DType index_type;
  /// Whether the rows are found through the order that sorts them.
  bool is_indirect;
  /// The adjacent columns of a thread.
  int width;
};

ir::Kernel build_level(const Form& form) {
  KernelBuilder builder;
  const Value rows = builder.scalar(int32);
  const Value threads = builder.scalar(form.index_type);
  const Unravel unravel(builder, 2, form.index_type);
  const Value length = builder.scalar(form.index_type);
  const Value pitch = builder.scalar(form.index_type);
  const ir::Memory keys = builder.read_buffer(form.key_type);
  const ir::Memory order = form.is_indirect ? builder.read_buffer(int64) : ir::Memory();
  const ir::Memory values = builder.read_buffer(form.dtype);
  const ir::Memory table = builder.write_buffer(form.dtype);
  const ir::Memory carried_keys = builder.write_buffer(int32);
  const ir::Memory carries = builder.write_buffer(form.dtype);
  const auto index = [&](Value x) { return ir::cast(x, form.index_type); };
  const auto key_at = [&](Value row) { return ir::cast(keys.load(row), int32); };

  const Value thread = index(builder.group()) * ir::kGroupSize + index(builder.thread());
  builder.when(thread < threads, [&] {
    const Values point = unravel(thread);
    const Value chunk = ir::cast(point[0], int32);
    const Value column = point[1] * form.width;
    const Value first = chunk * kChunk;
    const Value end = ir::minimum(first + kChunk, rows);
    const Value head = key_at(first);
    const Value carried =
        ir::select((first > 0) & (key_at(ir::maximum(first - 1, 0)) == head), head, kNoKey);
    builder.when(column == 0, [&] { carried_keys.store(chunk, carried); });
    // Adding to -0 changes no value.
    const Values nothing(form.width, -builder.constant(form.dtype, 0));
    const ir::Variables sums = ir::make_variables(nothing);
    const ir::Variable key(head);
    const auto finish_run = [&] {
      const Value own = key.get();
      builder.when(own != kNoKey, [&] {
        const Value place = index(own) * length + column;
        builder.when(
            own == carried, [&] { carries.store(index(chunk) * length + column, ir::get(sums)); },
            [&] { table.store(place, add_each(table.load(place, form.width), ir::get(sums))); });
      });
    };
    builder.loop(first, end, kBatch, [&](Value start) {
      Values own_keys;
      std::vector<Values> terms;
      for (int i = 0; i < kBatch; ++i) {
        const Value row = ir::minimum(start + i, end - 1);
        own_keys.push_back(ir::select(start + i < end, key_at(row), kNoKey));
        terms.push_back(values.load(
            index(form.is_indirect ? order.load(row) : row) * pitch + column, form.width));
      }
      for (int i = 0; i < kBatch; ++i) {
        builder.when(own_keys[i] != key.get(), [&] {
          finish_run();
          key.set(own_keys[i]);
          ir::set(sums, nothing);
        });
        ir::set(sums, add_each(ir::get(sums), terms[i]));
      }
    });
    finish_run();
  });
  return builder.finish("row_sums");
}

/// The row of the table that each row of the task goes to.
Tensor keys_of(GpuBackend& backend, const IndexTask& task) {
  // It is never destroyed, as the devices that hold its kernels may be gone by then.
  static auto& formulas = *new MemoTable<ir::Formula>;
  const int64_t rows = task.shape[0];
  const DType type = task.offset_limit / task.shape[1] <= INT16_MAX ? int16 : int32;
  const ir::Formula& formula = formulas.get(MemoKey(type), [&] {
    return ir::make_formula("row_keys", {int64, int64}, [&](const Values& x) {
      return Values{ir::cast(ir::select(x[0] == IndexTask::kSkip, kNoKey, x[0] / x[1]), type)};
    });
  });
  Tensor keys = allocate_tensor("scatter", {rows}, type, backend);
  Access offsets = task.operands[IndexTask::kOffsets];
  offsets.strides.pop_back();
  MapTask map{&formula,
              {rows},
              {offsets, Access::of(ElementBits::of(task.shape[1]), int64, {rows}),
               Access::of(keys, {rows})}};
  run_map(backend, map);
  return keys;
}

}  // namespace

bool add_rows(GpuBackend& backend, const IndexTask& task) {
  const Access& table = task.operands[IndexTask::kIndexed];
  Access values = task.operands[IndexTask::kDense];
  const int64_t length = task.shape.back();
  // Outside CUDA an atomic sum of 64 bits is two of 32, of which the second waits for the first.
  const int cost_of_atomics = backend.hardware().capability > 0 ? 1 : 2;
  if (task.shape.size() != 2 || table.strides != Dims{0, 1} || task.offset_unit != length ||
      task.operands[IndexTask::kOffsets].strides[1] != 0 || !values.in_memory() ||
      values.strides[1] != 1 || values.strides[0] < 0 ||
      !sorts_rows(task.shape[0] * cost_of_atomics, length, task.offset_limit))
    return false;
  copy_start(backend, task);
  const Tensor unsorted = keys_of(backend, task);
  Tensor keys = allocate_tensor("scatter", unsorted.shape(), unsorted.dtype(), backend);
  const Tensor order = allocate_tensor("scatter", unsorted.shape(), int64, backend);
  backend.sort({unsorted, false, keys, order});

  const DType index_type =
      task.offset_limit < (1 << 30) ? index_type_for(task.shape, task.operands) : int64;
  const int widest = kVectorBytes / itemsize(table.dtype);
  const auto is_aligned = [&](const Access& x) {
    return OperandForm::of(x, 1, widest).step == OperandForm::Step::kAligned;
  };
  // Vectors pay only where they leave enough threads.
  constexpr int64_t kFewestForVectors = int64_t{1} << 24;
  const bool has_vectors = length % widest == 0 && is_aligned(table) && is_aligned(values) &&
                           element_count(task.shape) >= kFewestForVectors;
  Tensor earlier;
  for (bool is_first = true;; is_first = false) {
    const Form form{table.dtype, keys.dtype(), index_type, is_first,
                    is_first && has_vectors ? widest : 1};
    const Dims threads{ceil_div(keys.size(), kChunk), length / form.width};
    const Tensor carried_keys = allocate_tensor("scatter", {threads[0]}, int32, backend);
    const Tensor carries = allocate_tensor("scatter", {threads[0], length}, table.dtype, backend);
    Arguments arguments;
    arguments.integer(keys.size());
    arguments.integer(element_count(threads));
    Unravel::pass(arguments, threads, index_type);
    arguments.integer(length);
    arguments.integer(values.strides[0]);
    arguments.buffer(keys);
    if (is_first) arguments.buffer(order);
    for (const Access* x : {&std::as_const(values), &table})
      arguments.buffer(*x->storage, x->offset, x->dtype);
    arguments.buffer(carried_keys);
    arguments.buffer(carries);
    backend
        .kernel(MemoKey("row sums", form.dtype, form.key_type, index_type, is_first, form.width),
                [&] { return build_level(form); })
        .launch(ceil_div(element_count(threads), ir::kGroupSize), arguments);
    if (threads[0] == 1) return true;
    keys = carried_keys;
    earlier = carries;
    values = Access::of(earlier, earlier.shape());
  }
}

}  // namespace numweft::gpu
