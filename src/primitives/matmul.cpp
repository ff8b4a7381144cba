#include "primitives/matmul.h"

namespace numweft {

Matrices Matrices::of(const Access& access) {
  const Dims& strides = access.strides;
  return {access.storage,           access.dtype, access.offset,
          {strides[0], strides[1]}, strides[2],   strides[3]};
}

Access Matrices::access() const {
  return {Access::Kind::kMemory,
          dtype,
          storage,
          offset,
          {batch_strides[0], batch_strides[1], row_stride, column_stride}};
}

const ir::Formula& epilogue_or_cast(const ir::Formula* epilogue, DType sums, DType result) {
  return epilogue != nullptr ? ir::with_casts(*epilogue, sums, result)
                             : ir::cast_formula(sums, result);
}

Accesses MatmulTask::epilogue_inputs() const {
  Accesses inputs;
  for (const Matrices& operand : epilogue_.operands) inputs.push_back(operand.access());
  for (const ElementBits& scalar : epilogue_.scalars)
    inputs.push_back(
        Access::of(scalar, epilogue_.formula->inputs[1 + inputs.size()], result_shape()));
  return inputs;
}

MatmulTask MatmulTask::without_epilogue(const Matrices& sums) const {
  MatmulTask bare = *this;
  bare.c = sums;
  bare.epilogue_ = {};
  return bare;
}

std::optional<MatmulTask> MatmulTask::transposed() const {
  if (!a.is<Strided>()) return std::nullopt;
  MatmulTask turned = *this;
  turned.m = n;
  turned.n = m;
  turned.a.stored = b.stored.transposed();
  turned.b.stored = a.stored.transposed();
  turned.c = c.transposed();
  for (Matrices& operand : turned.epilogue_.operands) operand = operand.transposed();
  return turned;
}

}  // namespace numweft
