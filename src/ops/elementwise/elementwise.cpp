#include "ops/elementwise/elementwise.h"

#include <array>

#include "base/errors.h"
#include "ops/elementwise/memory_order.h"
#include "ops/elementwise/signatures.h"

namespace numweft {
namespace {

constexpr size_t kMostOperands = 4;

std::vector<detail::ElementwiseFunction>& listed_functions() {
  static std::vector<detail::ElementwiseFunction> functions;
  return functions;
}

}  // namespace

Tensor apply_elementwise(const Elementwise& record, std::span<const Operand> operands,
                         const Tensor* out) {
  const Elementwise* cheaper = record.shortcut != nullptr ? record.shortcut(operands) : nullptr;
  const Signature& signature = signature_of(cheaper != nullptr ? *cheaper : record, operands);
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
      fail<ValueError>("{}: the shapes {} and {} do not broadcast", record.name, before,
                       x->shape());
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
