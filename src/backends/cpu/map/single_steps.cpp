#include "backends/cpu/map/single_steps.h"

#include <cmath>

namespace numweft::cpu {
namespace {

template <class T, class Compute>
Loop step_of(Compute /*stateless*/) {
  return [](void* result, const void* a, const void* b, const void* /*c*/, int64_t /*count*/) {
    const auto value = Compute()(static_cast<const T*>(a), static_cast<const T*>(b));
    *static_cast<std::remove_const_t<decltype(value)>*>(result) = value;
  };
}

template <class T>
Loop float_step(const ir::Node& node) {
  using enum ir::Op;
  using In = const T*;
  switch (node.op) {
    case kUniform: return step_of<T>([](In a, In) { return *a; });
    case kNegate: return step_of<T>([](In a, In) { return -*a; });
    case kAdd: return step_of<T>([](In a, In b) { return *a + *b; });
    case kSubtract: return step_of<T>([](In a, In b) { return *a - *b; });
    case kMultiply: return step_of<T>([](In a, In b) { return *a * *b; });
    case kDivide: return step_of<T>([](In a, In b) { return *a / *b; });
    case kLess: return step_of<T>([](In a, In b) { return *a < *b; });
    case kFunction:
      if (static_cast<ir::Function>(node.immediate) != ir::Function::sqrt) return nullptr;
      return step_of<T>([](In a, In) { return std::sqrt(*a); });
    default: return nullptr;
  }
}

}  // namespace

Loop find_single_step(const ir::Node& node, DType operand) {
  if (operand == bool_ && node.op == ir::Op::kAnd)
    return step_of<uint8_t>([](const uint8_t* a, const uint8_t* b) { return *a != 0 && *b != 0; });
  if (operand == float32) return float_step<float>(node);
  return operand == float64 ? float_step<double>(node) : nullptr;
}

}  // namespace numweft::cpu
