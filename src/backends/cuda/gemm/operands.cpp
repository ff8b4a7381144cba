#include "backends/cuda/gemm/operands.h"
#include "primitives/map.h"

namespace numweft::cuda {

StridedMatrices describe(const Matrices& matrices) {
  return {reinterpret_cast<char*>(matrices.address()), matrices.batch_strides[0],
          matrices.batch_strides[1], matrices.row_stride, matrices.column_stride};
}

std::array<const char*, 2> memory_of(const OperandLayout& layout) {
  const Matrices& matrices = layout.matrices;
  const int size = itemsize(matrices.dtype);
  std::array<const char*, 2> ends{describe(matrices).data, describe(matrices).data + size};
  for (const int64_t reach :
       {(layout.batch[0] - 1) * matrices.batch_strides[0],
        (layout.batch[1] - 1) * matrices.batch_strides[1], (layout.count - 1) * matrices.row_stride,
        (layout.length - 1) * matrices.column_stride})
    ends[reach > 0 ? 1 : 0] += reach * size;
  return ends;
}

MatmulTask part_of(const MatmulTask& task, std::array<int64_t, 2> item, int64_t row, int64_t column,
                   int64_t rows, int64_t columns) {
  MatmulEpilogue epilogue = task.epilogue();
  for (Matrices& operand : epilogue.operands) operand = from_element(operand, item, row, column);
  return {{{1, 1}, rows, columns, task.k},
          from_element(task.a.stored, item, row, 0),
          from_element(task.b.stored, item, 0, column),
          from_element(task.c, item, row, column),
          epilogue};
}

PreparedOperand::PreparedOperand(Backend& backend, const OperandLayout& given,
                                 const InputForm& form)
    : layout(given), original(given.matrices) {
  if (!layout.needs_repacking(form)) return;
  const auto [outer, inner] = layout.batch;
  const int size = itemsize(form.dtype);
  // Long lines start on a whole cache line, which a box then does not straddle.
  const int64_t pitch = round_up(layout.length, (layout.length * size > 512 ? 128 : 16) / size);
  buffer = allocate_tensor("matmul", {outer, inner, form.parts * layout.count, pitch}, form.dtype,
                           backend);
  Access packed = Access::of(buffer, buffer.shape());
  packed.strides[2] = pitch;
  awaits_repack = is_half(original.dtype) && original.column_stride == 1 && layout.length >= 64 &&
                  layout.all_lines() * ceil_div(layout.length, 8) < INT32_MAX;
  if (form.parts == 1 && !awaits_repack)
    run_copy(backend, {outer, inner, layout.count, layout.length}, original.access(), packed);
  layout.matrices = Matrices::of(packed);
}

Repacking PreparedOperand::repacking() const {
  const auto word = [](int64_t size) { return static_cast<unsigned>(size); };
  OperandLayout source = layout;
  source.matrices = original;
  const auto [begin, end] = memory_of(source);
  return {describe(original),
          describe(layout.matrices).data,
          begin,
          end,
          layout.batch[1],
          layout.count,
          ceil_div(layout.length, 8),
          word(layout.length),
          word(layout.matrices.row_stride),
          word(layout.all_lines() * ceil_div(layout.length, 8))};
}

RawTensorMap tensor_map(const OperandLayout& layout, int box_lines, int parts, int type,
                        int line_bytes, bool is_ragged) {
  const Matrices& matrices = layout.matrices;
  const int size = itemsize(matrices.dtype);
  const std::array<int64_t, 4> sizes{layout.length, layout.count, layout.batch[1] * parts,
                                     is_ragged ? layout.count + 1 : layout.batch[0]};
  std::array<int64_t, 3> strides{
      matrices.row_stride,
      parts > 1 ? layout.count * matrices.row_stride : matrices.batch_strides[1],
      is_ragged ? matrices.row_stride : matrices.batch_strides[0]};
  std::byte* const origin =
      matrices.address() - (is_ragged ? layout.count * matrices.row_stride * size : 0);
  // A dimension of size 1 still needs a stride that the driver accepts.
  for (int64_t& stride : strides)
    stride = stride != 0 ? stride * size : round_up(layout.length * size, 16);
  const std::array<unsigned, 4> box{static_cast<unsigned>(line_bytes / size),
                                    static_cast<unsigned>(box_lines), 1, 1};
  const std::array<unsigned, 4> steps{1, 1, 1, 1};
  RawTensorMap map{};
  check(driver().encode_tensor_map(
            &map, type, 4, origin, reinterpret_cast<const uint64_t*>(sizes.data()),
            reinterpret_cast<const uint64_t*>(strides.data()), box.data(), steps.data(), 0,
            line_bytes == kSwizzleBytes ? RawTensorMap::kSwizzle128 : RawTensorMap::kSwizzle64,
            RawTensorMap::kPromoteTo128, 0),
        "describing a matrix to TMA");
  return map;
}

}  // namespace numweft::cuda
