// Reading and writing a few elements of a host array directly.

#include "ops/index/host_shortcuts.h"

#include <algorithm>
#include <cstring>

#include "numweft/core/bindings.h"

namespace numweft {
namespace {

/// The address of the element that `subscript` selects. It is null unless the subscript has an
/// in-range integer for every axis, and the shortcut applies.
std::byte* element_at(const TensorData& data, std::span<const Index> subscript) {
  const Layout& layout = data.layout;
  if (std::ssize(subscript) != layout.shape.size()) return nullptr;
  int64_t offset = 0;
  for (int d = 0; d < layout.shape.size(); ++d) {
    const int64_t* const position = std::get_if<int64_t>(&subscript[d]);
    const int64_t size = layout.shape[d];
    if (position == nullptr || *position < -size || *position >= size) return nullptr;
    offset += (*position < 0 ? *position + size : *position) * layout.strides[d];
  }
  return is_plain_on_host(data) && !is_watched() ? address_at(data, offset) : nullptr;
}

template <class T>
T load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// `x[indices]`, for a few indices along the first axis. Returns nothing if the shortcut does not
/// apply, or an index is out of range.
std::optional<Tensor> take_few(const Tensor& x, const TensorData& indices) {
  const TensorData& data = x.internal();
  if (data.layout.shape.empty() || indices.layout.shape.size() > 1 ||
      (indices.dtype != int64 && indices.dtype != int32))
    return std::nullopt;
  if (!is_plain_on_host(data) || !is_plain_on_host(indices) || is_watched()) return std::nullopt;
  const Dims item_shape = data.layout.shape.slice(1, data.layout.shape.size());
  const int64_t count = element_count(indices.layout.shape);
  const int64_t item_size = element_count(item_shape);
  if (item_size == 0 || item_size > kFewElements || count == 0 || count > kFewElements ||
      (!item_shape.empty() && !x.is_contiguous()))
    return std::nullopt;

  Tensor result = small_beside(data, joined(indices.layout.shape, item_shape), data.dtype);
  const int64_t bytes = item_size * itemsize(data.dtype);
  const int64_t size = data.layout.shape[0];
  const int64_t step = indices.layout.shape.empty() ? 0 : indices.layout.strides[0];
  std::byte* const first = address_of(result);
  for (int64_t i = 0; i < count; ++i) {
    const std::byte* const given = address_at(indices, i * step);
    const int64_t position = indices.dtype == int64 ? load<int64_t>(given) : load<int32_t>(given);
    if (position < -size || position >= size) return std::nullopt;
    const int64_t offset = (position < 0 ? position + size : position) * data.layout.strides[0];
    std::memcpy(first + i * bytes, address_at(data, offset), bytes);
  }
  return result;
}

}  // namespace

std::optional<Tensor> detail::read_on_host(const Tensor& x, std::span<const Index> subscript) {
  if (subscript.size() == 1) {
    if (const Tensor* const indices = std::get_if<Tensor>(subscript.data()))
      return take_few(x, indices->internal());
  }
  const TensorData& data = x.internal();
  const std::byte* const element = element_at(data, subscript);
  if (element == nullptr) return std::nullopt;
  Tensor result = small_beside(data, {}, data.dtype);
  std::memcpy(address_of(result), element, itemsize(data.dtype));
  return result;
}

bool detail::write_on_host(const Tensor& x, std::span<const Index> subscript,
                           const Operand& value) {
  const TensorData& data = x.internal();
  std::byte* const element = data.writable ? element_at(data, subscript) : nullptr;
  if (element == nullptr) return false;
  if (value.tensor() == nullptr) {
    std::memcpy(element, encode("setitem", value.scalar(), data.dtype).words.data(),
                itemsize(data.dtype));
  } else {
    const TensorData& source = value.tensor()->internal();
    if (source.dtype != data.dtype || !source.layout.shape.empty() || !is_plain_on_host(source))
      return false;
    std::memmove(element, address_at(source, 0), itemsize(data.dtype));
  }
  data.storage->note_write();
  return true;
}

std::optional<Scalar> detail::element_on_host(const Tensor& x) {
  const TensorData& data = x.internal();
  if (x.size() == 0 || !is_plain_on_host(data) || is_watched()) return std::nullopt;
  const std::byte* const element = address_at(data, 0);
  switch (data.dtype) {
    case bool_: return load<uint8_t>(element) != 0;
    case int32: return load<int32_t>(element);
    case int64: return load<int64_t>(element);
    case float32: return load<float>(element);
    case float64: return load<double>(element);
    default: return std::nullopt;
  }
}

bool detail::is_brief(std::span<const Operand> operands, const Tensor* out) {
  // Operands of different shapes might broadcast to a large one.
  const Dims* common = nullptr;
  const auto is_small = [&](const Tensor* x) {
    if (x == nullptr) return true;
    const TensorData& data = x->internal();
    if (!is_plain_on_host(data)) return false;
    if (data.layout.shape.empty()) return true;
    if (common != nullptr) return data.layout.shape == *common;
    common = &data.layout.shape;
    return element_count(*common) <= kFewElements;
  };
  return std::ranges::all_of(operands, is_small, &Operand::tensor) && is_small(out) &&
         !is_watched();
}

}  // namespace numweft
