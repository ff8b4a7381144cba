#include "ops/rule_helpers.h"

#include "base/errors.h"
#include "ir/formula.h"
#include "numweft/elementwise.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/elementwise/memory_order.h"

namespace numweft {

Tensor converted(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return apply_map_keeping_layout(
      "astype", {&ir::cast_formula(x.dtype(), dtype), x.shape(), {MapArgument::tensor()}}, {&x, 1});
}

Tensor conjugated(const Tensor& x) { return is_complex(x.dtype()) ? conj(x) : x; }

DType real_float_for(std::string_view name, DType dtype) {
  if (is_complex(dtype)) fail<TypeError>("{}: is not defined for {}", name, dtype);
  return is_floating(dtype) ? dtype : default_dtype();
}

uint32_t broadcast_axes(const Dims& part, const Dims& whole) {
  const int missing = whole.size() - part.size();
  uint32_t axes = 0;
  for (int d = 0; d < whole.size(); ++d) {
    if (whole[d] != (d < missing ? 1 : part[d - missing])) axes |= 1U << d;
  }
  return axes;
}

Axes axes_in(uint32_t mask) {
  Dims axes;
  for (int d = 0; d < kMaxDimensions; ++d) {
    if (has_axis(mask, d)) axes.push_back(d);
  }
  return axes;
}

Dims collapsed(Dims shape, uint32_t axes) {
  for (int d = 0; d < shape.size(); ++d) shape[d] = has_axis(axes, d) ? 1 : shape[d];
  return shape;
}

Tensor summed_like(const Tensor& cotangent, const Tensor& like) {
  Tensor total = cotangent;
  if (const uint32_t axes = broadcast_axes(like.shape(), cotangent.shape())) {
    const bool widens =
        !is_complex(total.dtype()) && itemsize(like.dtype()) > itemsize(total.dtype());
    total = sum(total, {axes_in(axes), widens ? like.dtype() : total.dtype()});
  }
  return converted(total.shape() == like.shape() ? total : total.reshape(like.shape()),
                   like.dtype());
}

Tensor product_rule(const Call& call, const OptionalTensors& tangents, int first, int second,
                    FunctionRef<Tensor(const Tensor&, const Tensor&)> product) {
  if (!tangents[first]) return product(call.inputs[first], *tangents[second]);
  const Tensor term = product(*tangents[first], call.inputs[second]);
  return tangents[second] ? term + product(call.inputs[first], *tangents[second]) : term;
}

Dims with_batch(int64_t size, Dims shape) {
  shape.insert(0, size);
  return shape;
}

Tensor as_batch(const Tensor& x, bool is_batched, int64_t size) {
  return is_batched ? x : broadcast_to(x, with_batch(size, x.shape()));
}

Tensors aligned_batches(std::span<const Tensor> tensors, const Flags& batched, int rank) {
  Tensors aligned(tensors.begin(), tensors.end());
  for (size_t i = 0; i < aligned.size(); ++i) {
    while (batched[i] && aligned[i].ndim() <= rank) aligned[i] = expand_dims(aligned[i], 1);
  }
  return aligned;
}

}  // namespace numweft
