#include "primitives/weight_product.h"

namespace numweft {

MatmulTask WeightProductTask::with_dense(const Matrices& dense) const {
  return {{{1, 1}, m, n, k}, x, dense, c, epilogue};
}

WeightProductTask WeightProductTask::columns(int64_t first, int64_t count) const {
  WeightProductTask part = *this;
  part.n = count;
  part.weights = from_element(weights, {}, format ? first / kWeightTileRows : first, 0);
  part.c = from_element(c, {}, 0, first);
  for (Matrices& operand : part.epilogue.operands) operand = from_element(operand, {}, 0, first);
  return part;
}

bool has_aligned_rows(const Matrices& matrices, int64_t rows) {
  const int64_t starts = matrices.offset | (rows > 1 ? matrices.row_stride : 0);
  return matrices.column_stride == 1 && matrices.row_stride >= 0 &&
         starts * itemsize(matrices.dtype) % kWeightAlignment == 0 &&
         reinterpret_cast<uintptr_t>(matrices.storage->data()) % kWeightAlignment == 0;
}

std::optional<WeightProductTask> as_weight_product(const MatmulTask& task) {
  const Matrices weights = task.b.stored.transposed();
  const bool is_plain = task.a.is<Strided>() && task.b.is<Strided>() && task.batch_count() == 1 &&
                        task.update() == Update::kSet && task.kernel == MatmulKernel::kAutomatic;
  if (!is_plain || !is_half(task.a.dtype()) || task.k % kPlainWeightRun != 0 ||
      std::max(task.m, task.n) > INT32_MAX / 2 || !has_aligned_rows(task.a.stored, task.m) ||
      !has_aligned_rows(weights, task.n))
    return std::nullopt;
  return WeightProductTask{task.m,  task.n,       task.k, task.a.stored,
                           weights, std::nullopt, task.c, task.epilogue()};
}

}  // namespace numweft
