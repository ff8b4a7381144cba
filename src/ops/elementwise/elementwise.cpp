#include "ops/elementwise/elementwise.h"

#include <array>

#include "base/errors.h"
#include "ops/elementwise/memory_order.h"
#include "ops/elementwise/signatures.h"
#include "ops/index/host_shortcuts.h"
#include "primitives/element_function.h"

namespace numweft {
namespace {

constexpr size_t kMostOperands = 4;

std::vector<detail::ElementwiseFunction>& listed_functions() {
  static std::vector<detail::ElementwiseFunction> functions;
  return functions;
}

/// The stride from each element to the next in row-major order, if there is one.
std::optional<int64_t> single_stride(const Tensor& x, const Layout& layout) {
  if (layout.shape.size() <= 1) return layout.shape.empty() ? 0 : layout.strides[0];
  return x.is_contiguous() ? std::optional<int64_t>(1) : std::nullopt;
}

/// The shortcut for a few elements on the host, where each array has no dimensions or the result's
/// shape. It gives nothing for any other call, and so leaves the errors to the usual way.
std::optional<Tensor> compute_few(const Elementwise& record, const Signature& signature,
                                  std::span<const Operand> operands, const Tensor* out) {
  std::array<HostVector, kMostOperands + 1> vectors;
  const TensorData* largest = nullptr;
  const auto place = [&](const Tensor& x, HostVector& vector) {
    const TensorData& data = x.internal();
    if (!is_plain_on_host(data)) return false;
    if (largest == nullptr || largest->layout.shape.empty()) {
      largest = &data;
    } else if (!data.layout.shape.empty() && data.layout.shape != largest->layout.shape) {
      return false;
    }
    const std::optional<int64_t> stride = single_stride(x, data.layout);
    vector = {address_at(data, 0), stride.value_or(0)};
    return stride.has_value();
  };
  const size_t inputs = operands.size();
  for (size_t i = 0; i < inputs; ++i) {
    if (operands[i].tensor() != nullptr && !place(*operands[i].tensor(), vectors[i]))
      return std::nullopt;
  }
  const DType dtype = signature.formula.output_type(0);
  if (largest == nullptr ||
      (out != nullptr && !(place(*out, vectors[inputs]) && out->is_writable() &&
                           out->dtype() == dtype && out->shape() == largest->layout.shape)))
    return std::nullopt;
  const int64_t count = element_count(largest->layout.shape);
  const bool overlaps_itself = out != nullptr && count > 1 && vectors[inputs].stride == 0;
  if (count == 0 || count > kFewElements || overlaps_itself || is_watched()) return std::nullopt;

  std::array<ElementBits, kMostOperands> numbers;
  for (size_t i = 0; i < inputs; ++i) {
    if (operands[i].tensor() != nullptr) continue;
    numbers[i] = signature.number(record.name, operands, i);
    vectors[i] = {reinterpret_cast<std::byte*>(&numbers[i]), 0};
  }
  Tensor result = out != nullptr ? *out : small_beside(*largest, largest->layout.shape, dtype);
  if (out != nullptr) {
    out->internal().storage->note_write();
  } else {
    vectors[inputs] = {address_at(result.internal(), 0), 1};
  }
  evaluate_on_host(signature.formula, count, {vectors.data(), inputs + 1}, out == nullptr);
  return result;
}

}  // namespace

Tensor apply_elementwise(const Elementwise& record, std::span<const Operand> operands,
                         const Tensor* out) {
  const Elementwise* cheaper = record.shortcut != nullptr ? record.shortcut(operands) : nullptr;
  const Signature& signature = signature_of(cheaper != nullptr ? *cheaper : record, operands);
  if (std::optional<Tensor> result = compute_few(record, signature, operands, out))
    return std::move(*result);
  // Brace initialisation would first zero the whole struct, which is a measurable cost in small
  // calls.
  MapAttributes map;
  map.formula = &signature.formula;
  std::array<Tensor, kMostOperands> tensors;
  size_t tensor_count = 0;
  for (const Operand& operand : operands) {
    const Tensor* x = operand.tensor();
    if (x == nullptr) {
      map.arguments.push_back(
          MapArgument::value(signature.number(record.name, operands, map.arguments.size())));
      continue;
    }
    if (const Dims before = map.shape; !broadcast_into(map.shape, x->shape())) {
      fail<ValueError>("{}: the shapes {} and {} could not be broadcast together", record.name,
                       before, x->shape());
    }
    map.arguments.push_back(MapArgument::tensor());
    tensors[tensor_count++] = *x;
  }
  if (tensor_count == 0) fail<TypeError>("{}: at least one operand must be an array", record.name);
  if (out == nullptr)
    return apply_map_keeping_layout(record.name, map, {tensors.data(), tensor_count});
  check_out(record.name, map.shape, signature.formula.output_type(0), *out);
  map.shape = out->shape();
  return apply_map(record.name, map, {tensors.data(), tensor_count}, out);
}

bool register_elementwise(const Elementwise& record) {
  listed_functions().push_back(
      {record.name, record.area, record.doc, record.value.arity(), &record});
  return true;
}

std::span<const detail::ElementwiseFunction> detail::elementwise_functions() {
  return listed_functions();
}

Tensor detail::ElementwiseFunction::operator()(std::span<const Operand> operands,
                                               const Tensor* out) const {
  if (std::ssize(operands) != arity) {
    fail<TypeError>("{}: takes {} operands, not {}", name, arity, operands.size());
  }
  return apply_elementwise(*static_cast<const Elementwise*>(record), operands, out);
}

}  // namespace numweft
