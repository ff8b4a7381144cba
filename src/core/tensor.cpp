#include "numweft/tensor.h"

#include "base/errors.h"
#include "core/backend.h"
#include "core/recording.h"
#include "core/storage.h"
#include "core/transform.h"

namespace numweft {

const TensorData& Tensor::internal() const {
  if (!data_) fail<ValueError>("this Tensor holds no array: nothing has been assigned to it");
  return *data_;
}

const Dims& Tensor::shape() const { return internal().layout.shape; }
const Dims& Tensor::strides() const { return internal().layout.strides; }
DType Tensor::dtype() const { return internal().dtype; }
Device Tensor::device() const { return internal().backend->device(); }
int64_t Tensor::size() const { return element_count(shape()); }
bool Tensor::is_writable() const { return internal().writable; }

bool Tensor::is_contiguous() const {
  const Layout& layout = internal().layout;
  int64_t expected = 1;
  for (int d = layout.shape.size() - 1; d >= 0; --d) {
    if (layout.shape[d] != 1 && layout.strides[d] != expected) return size() == 0;
    expected *= layout.shape[d];
  }
  return true;
}

void* Tensor::data() const {
  require_readable("data", *this);
  return address_of(*this);
}

const std::shared_ptr<TensorData>& Tensor::shared_internal() const {
  internal();
  return data_;
}

Tensor make_tensor(std::shared_ptr<Storage> storage, Backend& backend, DType dtype,
                   const Layout& layout, bool writable) {
  return Tensor(
      std::make_shared<TensorData>(std::move(storage), &backend, dtype, writable, layout));
}

Tensor stand_in_for(const Tensor& x) {
  return make_tensor(nullptr, backend_of(x), x.dtype(), x.internal().layout);
}

void check_allocation(std::string_view operation, const Dims& shape, DType dtype,
                      const Backend& backend) {
  check_shape(operation, shape, dtype);
  if (!backend.holds(dtype)) {
    fail<TypeError>("{}: {} has no {}; use {} there", operation, backend.device(), dtype,
                    is_complex(dtype) ? complex64 : float32);
  }
}

Tensor allocate_tensor(std::string_view operation, const Dims& shape, DType dtype,
                       Backend& backend) {
  check_allocation(operation, shape, dtype, backend);
  const int64_t bytes = element_count(shape) * itemsize(dtype);
  std::shared_ptr<Storage> storage;
  try {
    GraphCapture* const graph_capture = GraphCapture::active();
    storage = graph_capture != nullptr ? graph_capture->allocate(backend, bytes)
                                       : backend.allocate(bytes);
  } catch (const MemoryError& error) {
    fail<MemoryError>("{}: {} (shape {}, {})", operation, error.what(), shape, dtype);
  }
  return make_tensor(std::move(storage), backend, dtype, {shape, contiguous_strides(shape)});
}

Tensor raw_view(const Tensor& base, const Layout& layout, bool writable) {
  const std::shared_ptr<TensorData>& data = base.shared_internal();
  return Tensor(std::make_shared<TensorData>(data->storage, data->backend, data->dtype,
                                             data->writable && writable, layout,
                                             data->root ? data->root : data));
}

bool same_elements(const Tensor& a, const Tensor& b) {
  return address_of(a) == address_of(b) && itemsize(a.dtype()) == itemsize(b.dtype()) &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

Extent bytes_of(const Tensor& x) {
  const Extent extent = extent_of(x.shape(), x.strides());
  const auto first = reinterpret_cast<intptr_t>(address_of(x));
  const int size = itemsize(x.dtype());
  return {first + extent.lowest * size, first + (extent.highest + 1) * size - 1};
}

// Compare addresses and not storages, because the same outside memory may have been wrapped twice.
bool may_overlap(const Tensor& a, const Tensor& b) {
  if (&backend_of(a) != &backend_of(b) || a.size() == 0 || b.size() == 0) return false;
  const Extent in_a = bytes_of(a);
  const Extent in_b = bytes_of(b);
  return in_a.lowest <= in_b.highest && in_b.lowest <= in_a.highest;
}

}  // namespace numweft
