#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "numweft/tensor.h"

struct DLManagedTensorVersioned;

namespace numweft {

struct WrapOptions {
  /// In elements. Unset, the array is row-major.
  std::optional<Dims> strides{};
  Device device{};
  bool writable = true;
  /// Released when the last view of the memory has gone, and the device has finished with it.
  std::shared_ptr<const void> owner{};
};

/// A tensor over memory that the caller has, without a copy. `data` is the first element.
NUMWEFT_API Tensor wrap_memory(void* data, DType dtype, const Dims& shape,
                               const WrapOptions& options = {});

/// Lends `x` through DLPack 1.x. The receiver calls the deleter.
///
/// On CUDA, `stream` is the stream that the receiver will use, and is made to wait for `x`. It is
/// numbered as in the Array API standard: 1 is the legacy default stream, 2 the per-thread one,
/// and -1 asks for no ordering.
NUMWEFT_API DLManagedTensorVersioned* to_dlpack(const Tensor& x, intptr_t stream = 1);

/// Takes over a DLPack 1.x tensor without a copy. The deleter is called when the last view has
/// gone, or at once if the tensor is refused.
NUMWEFT_API Tensor from_dlpack(DLManagedTensorVersioned* managed);

/// The stream to name when asking another library for a DLPack tensor: this thread's, on a CUDA
/// device. That library makes the stream wait for its own work.
NUMWEFT_API intptr_t dlpack_stream(Device device);

}  // namespace numweft
