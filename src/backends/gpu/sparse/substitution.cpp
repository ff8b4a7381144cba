// Sparse triangular solves, level by level. Each column has workgroups of its own.

#include "backends/gpu/addressing.h"
#include "primitives/sparse.h"

namespace numweft::gpu {
namespace {

static_assert(Levels::kThreads == ir::kGroupSize);

ir::Kernel build_substitution(DType dtype, DType index_type) {
  KernelBuilder builder;
  const Value first_step = builder.scalar(int32);
  const Value steps_each = builder.scalar(int32);
  const Value columns = builder.scalar(int32);
  const ir::Memory order = builder.read_buffer(int32);
  const ir::Memory steps = builder.read_buffer(int32);
  const ir::Memory pointers = builder.read_buffer(int32);
  const ir::Memory indices = builder.read_buffer(int32);
  const ir::Memory values = builder.read_buffer(dtype);
  const ir::Memory diagonal = builder.read_buffer(dtype);
  const ir::Memory b = builder.read_buffer(dtype);
  const ir::Memory x = builder.write_buffer(dtype);
  const ir::Memory parts = builder.shared(dtype, ir::kGroupSize);

  const Value thread = builder.thread();
  const Value column = ir::cast(builder.group() % columns, index_type);
  const auto place = [&](Value row) {
    return ir::cast(row, index_type) * ir::cast(columns, index_type) + column;
  };
  const Value own_first = first_step + builder.group() / columns * steps_each;
  builder.loop(own_first, own_first + steps_each, 1, [&](Value step) {
    const Value lanes = steps.load(step * 3 + 2);
    const Value has_row = thread / lanes < steps.load(step * 3 + 1);
    const Value row = order.load(steps.load(step * 3) + ir::select(has_row, thread / lanes, 0));
    const ir::Variable known(builder.constant(dtype, 0));
    builder.loop(pointers.load(row) + thread % lanes,
                 ir::select(has_row, pointers.load(row + 1), 0), lanes, [&](Value entry) {
                   known.set(known.get() + values.load(entry) * x.load(place(indices.load(entry))));
                 });
    parts.store(thread, known.get());
    builder.barrier();
    builder.when(has_row & (thread % lanes == 0), [&] {
      builder.loop(thread + 1, thread + lanes, 1,
                   [&](Value other) { known.set(known.get() + parts.load(other)); });
      x.store(place(row), (b.load(place(row)) - known.get()) / diagonal.load(row));
    });
    builder.buffer_barrier();
  });
  return builder.finish("substitute");
}

}  // namespace

void GpuBackend::substitute(const SubstitutionTask& task) {
  const DType dtype = task.x.dtype();
  const DType index_type = task.x.size() < (1 << 30) ? int32 : int64;
  const CompiledKernel& solver = kernel(MemoKey("substitute", dtype, index_type),
                                        [&] { return build_substitution(dtype, index_type); });
  const int64_t columns = task.x.shape()[1];
  for (const Levels::Launch& launch : task.levels->launches) {
    Arguments arguments;
    for (const int64_t count : {launch.first_step, launch.steps_each, columns})
      arguments.integer(count);
    for (const Tensor& x :
         {task.levels->order, task.levels->steps, task.triangle.pointers, task.triangle.indices,
          task.triangle.values, task.diagonal, task.b, task.x})
      arguments.buffer(x);
    arguments.expect_rounds({launch.steps_each, task.triangle.indices.size() / task.x.shape()[0]});
    solver.launch(launch.groups * columns, arguments);
  }
}

}  // namespace numweft::gpu
