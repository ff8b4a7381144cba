// Sharing memory with other libraries: `wrap_memory` and DLPack.

#include "numweft/exchange.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "core/transform.h"

namespace numweft {
namespace {

DLDataType dlpack_dtype(DType dtype) {
  DLDataTypeCode code = kDLFloat;
  if (dtype == bool_) code = kDLBool;
  if (is_signed_integer(dtype)) code = kDLInt;
  if (is_unsigned_integer(dtype)) code = kDLUInt;
  if (dtype == float8_e4m3fn) code = kDLFloat8_e4m3fn;
  if (dtype == float8_e5m2) code = kDLFloat8_e5m2;
  if (dtype == bfloat16) code = kDLBfloat;
  if (is_complex(dtype)) code = kDLComplex;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(bit_width(dtype)), 1};
}

DType dtype_from_dlpack(DLDataType given) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const DLDataType ours = dlpack_dtype(static_cast<DType>(i));
    if (ours.code == given.code && ours.bits == given.bits && given.lanes == 1) {
      return static_cast<DType>(i);
    }
  }
  fail<TypeError>("from_dlpack: no dtype has DLPack's code {} with {} bits and {} lanes",
                  given.code, given.bits, given.lanes);
}

Device device_from_dlpack(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return {};
    case kDLCUDA:
    case kDLCUDAManaged: return Device(DeviceKind::kCuda, device.device_id);
    default:
      fail<DeviceError>("from_dlpack: DLPack's device type {} is neither a CPU nor CUDA",
                        static_cast<int>(device.device_type));
  }
}

struct Loan {
  Tensor tensor;
  Dims shape;
  Dims strides;
  DLManagedTensorVersioned managed{};
};

}  // namespace

Tensor wrap_memory(void* data, DType dtype, const Dims& shape, const WrapOptions& options) {
  check_shape("wrap_memory", shape, dtype);
  const Dims strides = options.strides.value_or(contiguous_strides(shape));
  if (strides.size() != shape.size()) {
    fail<ValueError>("wrap_memory: the strides {} do not match the shape {}", strides, shape);
  }
  // A GPU loads both parts of a complex number in one access, and so needs it aligned to its whole
  // size.
  const int alignment = itemsize(options.device.is_cpu() ? real_dtype(dtype) : dtype);
  if (element_count(shape) > 0 &&
      (data == nullptr || reinterpret_cast<uintptr_t>(data) % alignment != 0)) {
    fail<ValueError>(
        "wrap_memory: the address is null, or not aligned to the {} bytes that {} needs", alignment,
        dtype);
  }
  if (options.device.kind() == DeviceKind::kWebGpu) {
    fail<DeviceError>("wrap_memory: the memory of {} has no addresses", options.device);
  }
  Backend& backend = backend_of(options.device);
  Tensor x = make_tensor(backend.borrow(data, options.owner), backend, dtype, {shape, strides},
                         options.writable);
  if (Tracer* const tracer = Tracer::active(); tracer != nullptr && options.device.is_cpu())
    tracer->borrow(x);
  return x;
}

DLManagedTensorVersioned* to_dlpack(const Tensor& x, intptr_t stream) {
  if (x.device().kind() == DeviceKind::kWebGpu) {
    fail<DeviceError>("to_dlpack: an array on {} cannot be lent; move it with to_device",
                      x.device());
  }
  require_readable("to_dlpack", x);
  enforce_checks(x);
  void* const data = x.data();
  backend_of(x).lend(*x.internal().storage, stream);
  auto* loan = new Loan{x, x.shape(), x.strides()};
  loan->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = loan,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Loan*>(self->manager_ctx); },
      .flags = x.is_writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {.data = data,
                    .device = {x.device().is_cpu() ? kDLCPU : kDLCUDA, x.device().index()},
                    .ndim = x.ndim(),
                    .dtype = dlpack_dtype(x.dtype()),
                    .shape = loan->shape.data(),
                    .strides = loan->strides.data(),
                    .byte_offset = 0}};
  return &loan->managed;
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail<ValueError>("from_dlpack: the tensor is null");
  const std::shared_ptr<const void> owner(managed, [](DLManagedTensorVersioned* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    fail<ValueError>("from_dlpack: takes DLPack 1.x, not {}.{}", managed->version.major,
                     managed->version.minor);
  }
  const DLTensor& given = managed->dl_tensor;
  const auto ndim = static_cast<size_t>(std::max(given.ndim, 0));
  WrapOptions options{.device = device_from_dlpack(given.device),
                      .writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0,
                      .owner = owner};
  if (given.strides != nullptr) options.strides = std::span<const int64_t>(given.strides, ndim);
  return wrap_memory(static_cast<std::byte*>(given.data) + given.byte_offset,
                     dtype_from_dlpack(given.dtype), std::span<const int64_t>(given.shape, ndim),
                     options);
}

intptr_t dlpack_stream(Device device) { return backend_of(device).native_stream(); }

}  // namespace numweft
