#include "primitives/access.h"

#include <cstdlib>
#include <utility>

namespace numweft {

Access Access::of(const Tensor& x, const Dims& shape) {
  const TensorData& data = x.internal();
  // Brace initialisation would first zero the whole capacity of `strides`, which is a measurable
  // cost in small calls.
  Access access;
  access.kind = Kind::kMemory;
  access.dtype = data.dtype;
  access.storage = data.storage.get();
  access.offset = data.layout.offset;
  access.strides = broadcast_strides(data.layout.shape, data.layout.strides, shape);
  return access;
}

Access Access::of(const ElementBits& value, DType dtype, const Dims& shape) {
  return {Kind::kScalar, dtype, nullptr, 0, Dims::filled(shape.size(), 0), value};
}

Access Access::position_in(const Dims& shape, DType dtype) {
  return {Kind::kIndex, dtype, nullptr, 0, contiguous_strides(shape)};
}

int merge_dimensions(Dims& shape, Accesses& operands, int first, int last, int leader) {
  const auto erase = [&](int d) {
    shape.erase(d);
    for (Access& operand : operands) operand.strides.erase(d);
    --last;
  };
  for (int d = last - 1; d >= first; --d) {
    if (shape[d] == 1) erase(d);
  }
  if (first == last) {
    shape.insert(first, 1);
    for (Access& operand : operands) operand.strides.insert(first, 0);
    return 1;
  }

  // Sort by decreasing stride. Subtracting 1 wraps a stride of 0 to the largest key, so that a
  // broadcast dimension goes outermost, where it does not hinder vectorisation.
  const auto step = [&](int d) {
    return static_cast<uint64_t>(std::abs(operands[leader].strides[d])) - 1;
  };
  for (int next = first + 1; next < last; ++next) {
    for (int d = next; d > first && step(d - 1) < step(d); --d) {
      std::swap(shape[d - 1], shape[d]);
      for (Access& operand : operands) std::swap(operand.strides[d - 1], operand.strides[d]);
    }
  }

  for (int d = last - 1; d > first; --d) {
    bool even = true;
    for (const Access& operand : operands) {
      even = even && operand.strides[d - 1] == operand.strides[d] * shape[d];
    }
    if (even) {
      shape[d] *= shape[d - 1];
      erase(d - 1);
    }
  }
  return last - first;
}

int transposed_dimension(const Accesses& operands, int first, int last) {
  for (const Access& operand : operands) {
    if (operand.storage == nullptr || operand.lookup.is_gather()) continue;
    int closest = last - 1;
    for (int d = first; d < last - 1; ++d) {
      const int64_t step = std::abs(operand.strides[d]);
      if (step != 0 && step < std::abs(operand.strides[closest])) closest = d;
    }
    if (closest != last - 1) return closest;
  }
  return -1;
}

}  // namespace numweft
