// Binary search, a thread for each query.

#include <bit>

#include "backends/gpu/addressing.h"
#include "backends/gpu/sort/sorts.h"

namespace numweft::gpu {
namespace {

ir::Kernel build_search(DType dtype, bool right, DType index_type) {
  KernelBuilder builder;
  const Value length = builder.scalar(index_type);
  const Value count = builder.scalar(index_type);
  const Value steps = builder.scalar(index_type);
  const ir::Memory sorted = builder.read_buffer(dtype);
  const ir::Memory queries = builder.read_buffer(dtype);
  const ir::Memory positions = builder.write_buffer(int64);
  const Value query = ir::cast(builder.group(), index_type) * ir::kGroupSize +
                      ir::cast(builder.thread(), index_type);
  builder.when(query < count, [&] {
    const Value key = ir::sort_key(queries.load(query), false);
    const ir::Variable before(ir::like(length, 0));
    builder.loop(0, steps, 1, [&](Value step) {
      const Value more = ir::minimum(before.get() + (1 << (steps - 1 - step)), length);
      const Value other = ir::sort_key(sorted.load(more - 1), false);
      before.set(ir::select(right ? other <= key : other < key, more, before.get()));
    });
    positions.store(query, ir::cast(before.get(), int64));
  });
  return builder.finish("searchsorted");
}

}  // namespace

void GpuBackend::search(const Tensor& sorted, const Tensor& queries, bool right,
                        const Tensor& positions) {
  const DType index_type = sorted.size() < (1 << 29) ? index_type_for(queries) : int64;
  Arguments arguments;
  arguments.integer(sorted.size());
  arguments.integer(queries.size());
  arguments.integer(static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(sorted.size()))));
  for (const Tensor* buffer : {&sorted, &queries, &positions}) arguments.buffer(*buffer);
  kernel(MemoKey("search", sorted.dtype(), right, index_type), [&] {
    return build_search(sorted.dtype(), right, index_type);
  }).launch(ceil_div(queries.size(), ir::kGroupSize), arguments);
}

}  // namespace numweft::gpu
