#pragma once

// What the derivatives and the batching rules of operations share.

#include "base/function_ref.h"
#include "core/apply.h"
#include "numweft/creation.h"

namespace numweft {

inline CreationOptions same_kind(const Tensor& x) { return {x.dtype(), x.device()}; }
/// Casts `x`, or returns `x` itself if it has that dtype. A cast from complex to real keeps the
/// real part.
Tensor converted(const Tensor& x, DType dtype);
/// `x` in its compute dtype: narrow floats become float32.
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
/// The VJP of broadcasting and casting `like`: sums `cotangent` over the broadcast axes, and casts
/// it back.
Tensor summed_like(const Tensor& cotangent, const Tensor& like);
/// The tangent of a `product` that is linear in two of the call's inputs.
Tensor product_rule(const Call& call, const OptionalTensors& tangents, int first, int second,
                    FunctionRef<Tensor(const Tensor&, const Tensor&)> product);

Dims with_batch(int64_t size, Dims shape);
/// `x` with a leading batch axis, which is added by broadcasting unless `is_batched`.
Tensor as_batch(const Tensor& x, bool is_batched, int64_t size);
/// Inserts axes of size 1 after the batch axis of each batched tensor, until `rank` axes follow it.
/// The tensors then broadcast against each other item by item.
Tensors aligned_batches(std::span<const Tensor> tensors, const Flags& batched, int rank);

}  // namespace numweft
