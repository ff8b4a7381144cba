#pragma once

// What the shortcuts for a few elements of a host array share. A loop over elements spends far more
// time on the dispatch of an operation than on its work.

#include "core/backend.h"
#include "core/observers.h"
#include "core/recording.h"

namespace numweft {

inline constexpr int64_t kFewElements = 256;

/// Whether the elements are in the host's memory, and no transform or pending check follows them.
inline bool is_plain_on_host(const TensorData& data) {
  const TensorData& root = data.root ? *data.root : data;
  return !root.tag && data.backend->capabilities().uses_host_memory &&
         !data.storage->is_symbolic() && !data.storage->has_checks();
}

/// Whether a trace, a graph capture or a profile must see each call.
inline bool is_watched() {
  return Tracer::active() != nullptr || GraphCapture::active() != nullptr || is_observed();
}

inline std::byte* address_at(const TensorData& data, int64_t offset) {
  return data.storage->data() + (data.layout.offset + offset) * itemsize(data.dtype);
}

/// Allocates a contiguous tensor beside `data`, skipping `check_shape`. The caller knows that
/// `shape` is small.
inline Tensor small_beside(const TensorData& data, const Dims& shape, DType dtype) {
  return make_tensor(data.backend->allocate(element_count(shape) * itemsize(dtype)), *data.backend,
                     dtype, {shape, contiguous_strides(shape)});
}

/// Whether it is plain on the host, contiguous, and not empty.
inline bool is_dense_on_host(const Tensor& x) {
  return is_plain_on_host(x.internal()) && x.size() > 0 && x.is_contiguous();
}

}  // namespace numweft
