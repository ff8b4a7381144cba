#pragma once

// What the derivatives and the batching rules of operations share.

#include "base/function_ref.h"
#include "core/apply.h"
#include "numweft/creation.h"

namespace numweft {

inline CreationOptions same_kind(const Tensor& x) { return {x.dtype(), x.device()}; }
/// `x` itself if it has that dtype. A complex number may become its real part.
Tensor converted(const Tensor& x, DType dtype);
/// With the dtype that arithmetic on it happens in.
inline Tensor widened(const Tensor& x) { return converted(x, compute_dtype(x.dtype())); }
Tensor conjugated(const Tensor& x);
/// The float that arithmetic happens in, or the default one for bools and integers.
inline DType float_for(DType dtype) {
  return is_floating(dtype) ? compute_dtype(dtype) : default_dtype();
}
inline Tensor as_floats(const Tensor& x) { return converted(x, float_for(x.dtype())); }
/// For a function of real floats: `dtype` itself, or the default float for bools and integers.
DType real_float_for(std::string_view name, DType dtype);

/// A bit for each axis of `whole` along which an array of shape `part` is broadcast.
uint32_t broadcast_axes(const Dims& part, const Dims& whole);
Axes axes_in(uint32_t mask);
/// `shape`, with ones at these axes.
Dims collapsed(Dims shape, uint32_t axes);
/// The cotangent of `like`, from that of a broadcast and a cast of it.
Tensor summed_like(const Tensor& cotangent, const Tensor& like);
/// The tangent of a `product` that is linear in two of the call's inputs.
Tensor product_rule(const Call& call, const OptionalTensors& tangents, int first, int second,
                    FunctionRef<Tensor(const Tensor&, const Tensor&)> product);

Dims with_batch(int64_t size, Dims shape);
/// With the batch in front, as a broadcast if it had none.
Tensor as_batch(const Tensor& x, bool is_batched, int64_t size);
/// Puts ones after the batch of those that have it, so that each broadcasts against `rank` more
/// axes.
Tensors aligned_batches(std::span<const Tensor> tensors, const Flags& batched, int rank);

}  // namespace numweft
