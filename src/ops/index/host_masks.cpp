#include "ops/index/host_masks.h"

#include "core/apply.h"
#include "core/shapes.h"
#include "ops/index/host_shortcuts.h"
#include "primitives/host_mask.h"

namespace numweft {
namespace {

/// Whether the mask picks whole items along the first axes of `x`.
bool picks_items(const Tensor& x, const Tensor& mask) {
  return is_dense_on_host(x) && is_dense_on_host(mask) && !is_watched() && mask.ndim() > 0 &&
         mask.ndim() <= x.ndim() && x.shape().slice(0, mask.ndim()) == mask.shape();
}

Dims packed_shape(const Tensor& x, const Tensor& mask, int64_t count) {
  return joined({count}, x.shape().slice(mask.ndim(), x.ndim()));
}

}  // namespace

std::optional<Tensor> read_through_mask(const Tensor& x, const Tensor& mask) {
  if (!picks_items(x, mask)) return std::nullopt;
  const HostMask counted(address_of(mask), mask.size());
  Tensor result =
      allocate_tensor("index", packed_shape(x, mask, counted.count()), x.dtype(), backend_of(x));
  counted.compress(address_of(x), address_of(result), x.nbytes() / mask.size());
  return result;
}

bool write_through_mask(const Tensor& x, const Tensor& mask, const Tensor& values) {
  if (!picks_items(x, mask) || !x.is_writable() || !is_dense_on_host(values) ||
      values.dtype() != x.dtype() || may_overlap(values, x) || may_overlap(mask, x))
    return false;
  const HostMask counted(address_of(mask), mask.size());
  if (values.shape() != packed_shape(x, mask, counted.count())) return false;
  x.internal().storage->note_write();
  counted.expand(address_of(x), address_of(values), x.nbytes() / mask.size());
  return true;
}

}  // namespace numweft
