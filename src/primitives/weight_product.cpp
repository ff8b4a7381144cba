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

}  // namespace numweft
