#include "numweft/tensor.h"

#include "core/backend.h"
#include "core/errors.h"
#include "core/storage.h"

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
  const TensorData& self = internal();
  if (!self.storage) fail<ValueError>("data: a traced tensor has no elements");
  return self.storage->data() + self.layout.offset * itemsize(self.dtype);
}

namespace {

Tensor make_tensor(std::shared_ptr<Storage> storage, Backend* backend, DType dtype, bool writable,
                   const Layout& layout) {
  return Tensor(std::make_shared<TensorData>(std::move(storage), backend, dtype, writable, layout));
}

}  // namespace

Tensor allocate_tensor(std::string_view operation, const Dims& shape, DType dtype,
                       Backend& backend) {
  check_shape(operation, shape, dtype);
  if (!backend.holds(dtype)) {
    fail<TypeError>("{}: {} has no {}; use {} there", operation, backend.device(), dtype,
                    is_complex(dtype) ? complex64 : float32);
  }
  std::shared_ptr<Storage> storage;
  try {
    storage = backend.allocate(element_count(shape) * itemsize(dtype));
  } catch (const MemoryError& error) {
    fail<MemoryError>("{}: {} (shape {}, {})", operation, error.what(), shape, dtype);
  }
  return make_tensor(std::move(storage), &backend, dtype, true, {shape, contiguous_strides(shape)});
}

Tensor raw_view(const Tensor& base, const Layout& layout, bool writable) {
  const TensorData& data = base.internal();
  return make_tensor(data.storage, data.backend, data.dtype, data.writable && writable, layout);
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (&backend_of(a) != &backend_of(b) || a.size() == 0 || b.size() == 0) return false;
  // Addresses, not storages: the same memory may have been lent to us twice.
  const auto bytes_of = [](const Tensor& x) {
    const Extent extent = extent_of(x.shape(), x.strides());
    const auto first = reinterpret_cast<intptr_t>(x.data());
    const int size = itemsize(x.dtype());
    return Extent{first + extent.lowest * size, first + (extent.highest + 1) * size - 1};
  };
  const Extent in_a = bytes_of(a);
  const Extent in_b = bytes_of(b);
  return in_a.lowest <= in_b.highest && in_b.lowest <= in_a.highest;
}

}  // namespace numweft
