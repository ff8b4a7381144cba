// Writes out quantised weights. A workgroup takes a stretch of 16 rows, so that it reads whole
// blocks of a tile, and 16 threads take each row, so that they write whole lines.

#include "backends/gpu/weights/block_reader.h"
#include "primitives/weight_product.h"

namespace numweft::gpu {
namespace {

constexpr int kThreadWeights = 8;
constexpr int kRowThreads = ir::kGroupSize / kWeightTileRows;
constexpr int kRounds = 4;
constexpr int kStretch = kRounds * kRowThreads * kThreadWeights;

ir::Kernel dequantize_kernel(BlockFormat format, DType dtype, bool takes_rows, DType index_type) {
  const BlockLayout layout = layout_of(format);
  KernelBuilder builder;
  const ir::Memory words = builder.read_buffer(uint32);
  const ir::Memory result = builder.write_buffer(dtype);
  const Value rows = builder.scalar(index_type);
  const Value n = builder.scalar(index_type);
  const Value k = builder.scalar(int32);
  const Value tile_stride = builder.scalar(index_type);
  const Value matrix_stride = builder.scalar(index_type);
  const ir::Memory chosen = takes_rows ? builder.read_buffer(int32) : ir::Memory();
  const auto index = [&](Value x) { return ir::cast(x, index_type); };

  const Value stretches = (k + (kStretch - 1)) / kStretch;
  const Value result_row =
      index(builder.group() / stretches) * kWeightTileRows + index(builder.thread() / kRowThreads);
  const Value first = builder.group() % stretches * kStretch;
  builder.when(result_row < rows, [&] {
    const Value row = takes_rows
                          ? ir::minimum(ir::maximum(index(chosen.load(result_row)), 0), n - 1)
                          : result_row % n;
    Value tile = (row >> 4) * tile_stride;
    if (!takes_rows) tile = tile + result_row / n * matrix_stride;
    const auto write = [&](Value column) {
      const Value place = ir::cast(column, uint32);
      const Value group = place / kGroupWeights % layout.groups;
      const Value half = (place >> 4) & 1;
      BlockReader block(format, words, tile + index(place / layout.weights()) * layout.tile_words(),
                        ir::cast(row & (kWeightTileRows - 1), int32), 1);
      const auto [scale, offset] = block.scales(0, group, half);
      Values values;
      for (int quad = 0; quad < kThreadWeights / 4; ++quad) {
        for (const Value code : block.codes(0, group, half, ((place >> 2) & 3) + quad)) {
          const Value centred = block.bias() != 0 ? code - block.bias() : code;
          values.push_back(ir::cast(
              layout.has_offset ? ir::fma(centred, scale, offset) : centred * scale, dtype));
        }
      }
      const int width = kVectorBytes / itemsize(dtype);
      for (int i = 0; i < kThreadWeights; i += width) {
        result.store(result_row * index(k) + index(column + i),
                     Values(values.begin() + i, values.begin() + i + width));
      }
    };
    builder.loop(first + builder.thread() % kRowThreads * kThreadWeights,
                 ir::minimum(first + kStretch, k), kStretch / kRounds, write, kRounds);
  });
  return builder.finish("dequantize");
}

}  // namespace

bool GpuBackend::dequantize(const DequantizeTask& task) {
  const bool takes_rows = task.rows != nullptr;
  const DType dtype = task.result.dtype();
  const int64_t matrices = takes_rows ? 1 : task.result_rows() / task.n;
  const DType index_type = index_type_for(
      std::max(task.result.size(), matrices * round_up(task.n, kWeightTileRows) * task.k()));
  Arguments arguments;
  arguments.buffer(*task.weights.storage, task.weights.offset, uint32);
  arguments.buffer(task.result);
  for (const int64_t size : {task.result_rows(), task.n, task.k(), task.weights.row_stride,
                             task.weights.batch_strides[1]})
    arguments.integer(size);
  if (takes_rows) arguments.buffer(*task.rows);
  kernel(MemoKey(dequantize_kernel, task.format, dtype, takes_rows, index_type),
         [&] { return dequantize_kernel(task.format, dtype, takes_rows, index_type); })
      .launch(ceil_div(task.result_rows(), kWeightTileRows) * ceil_div(task.k(), kStretch),
              arguments);
  return true;
}

}  // namespace numweft::gpu
