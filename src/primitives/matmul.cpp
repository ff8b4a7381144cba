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

Accesses MatmulTask::epilogue_inputs() const {
  Accesses inputs;
  for (const Matrices& operand : epilogue_operands) inputs.push_back(operand.access());
  for (const ElementBits& scalar : epilogue_scalars)
    inputs.push_back(Access::of(scalar, epilogue->inputs[1 + inputs.size()], result_shape()));
  return inputs;
}

}  // namespace numweft
