#include "primitives/element_function.h"

#include <algorithm>

#include "backends/cpu/map/evaluator.h"
#include "backends/cpu/map/loops.h"
#include "backends/cpu/map/single_steps.h"
#include "backends/cpu/reduce/fold_loops.h"
#include "core/strided_copy.h"

namespace numweft {
namespace {

template <class T, class Compute>
ElementFunction binary(Compute /*stateless*/) {
  return [](void* result, const void* a, const void* b, const void* /*c*/, int64_t /*count*/) {
    const auto value = Compute()(*static_cast<const T*>(a), *static_cast<const T*>(b));
    *static_cast<std::remove_const_t<decltype(value)>*>(result) = value;
  };
}

template <class T>
void select(void* result, const void* a, const void* b, const void* c, int64_t /*count*/) {
  *static_cast<T*>(result) = *static_cast<const T*>(*static_cast<const uint8_t*>(a) != 0 ? b : c);
}

/// A vector loop takes longer to start than these take. Null for any other node.
template <class T>
ElementFunction without_loop(const ir::Node& node) {
  using Wrapping =
      std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  switch (node.op) {
    case ir::Op::kSelect: return select<T>;
    case ir::Op::kAdd: return binary<Wrapping>(std::plus());
    case ir::Op::kSubtract: return binary<Wrapping>(std::minus());
    case ir::Op::kMultiply: return binary<Wrapping>(std::multiplies());
    case ir::Op::kEqual: return binary<T>([](T a, T b) { return a == b; });
    case ir::Op::kNotEqual: return binary<T>([](T a, T b) { return a != b; });
    case ir::Op::kLess: return binary<T>([](T a, T b) { return a < b; });
    case ir::Op::kLessEqual: return binary<T>([](T a, T b) { return a <= b; });
    default: return nullptr;
  }
}

}  // namespace

ElementFunction element_function(const ir::Node& node, DType operand) {
  const ElementFunction own = operand == float32   ? without_loop<float>(node)
                              : operand == float64 ? without_loop<double>(node)
                              : operand == int64   ? without_loop<int64_t>(node)
                              : operand == int32   ? without_loop<int32_t>(node)
                                                   : nullptr;
  if (own != nullptr) return own;
  const cpu::Loop single = cpu::find_single_step(node, operand);
  return single != nullptr ? single : cpu::find_loop(node, operand);
}

ElementFunction block_function(const ir::Node& node, DType operand) {
  return cpu::find_loop(node, operand);
}

ElementFunction block_function_of_scalar(const ir::Node& node) {
  return cpu::find_scalar_loop(node.op, node.type);
}

ElementFunction fold_function(ir::Fold fold, DType type) { return cpu::find_fold_loop(fold, type); }
ElementFunction dot_function(DType type) { return cpu::find_dot_loop(type); }

void evaluate_on_host(const ir::Formula& formula, int64_t count,
                      std::span<const HostVector> operands, bool is_new) {
  const cpu::Program& program = cpu::program_of(formula);
  const auto is_adjacent = [&](const HostVector& x) { return count == 1 || x.stride == 1; };
  const bool writes_directly = is_new || count == 1;
  if (program.steps.size() == 1 && program.constants.empty() && writes_directly &&
      std::ranges::all_of(operands, is_adjacent)) {
    const cpu::Program::Step& step = program.steps[0];
    return step.loop(operands[step.result].data, operands[step.operands[0]].data,
                     operands[step.operands[1]].data, operands[step.operands[2]].data, count);
  }
  cpu::Evaluator evaluator(program, count);
  const int output = program.input_count;
  for (int i = 0; i < output; ++i) {
    if (is_adjacent(operands[i])) {
      evaluator.bind(i, operands[i].data);
    } else {
      strided_copy({evaluator.block(i), 0, 1}, {operands[i].data, 0, operands[i].stride}, 1, count,
                   program.slot_itemsizes[i]);
    }
  }
  if (is_new) evaluator.bind(output, operands[output].data);
  evaluator.run(count);
  if (is_new) return;
  strided_copy({operands[output].data, 0, operands[output].stride}, {evaluator.block(output), 0, 1},
               1, count, program.slot_itemsizes[output]);
}

}  // namespace numweft
