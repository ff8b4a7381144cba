// Translates a loop for the scalar machine. It is a tracer whose arrays have real memory, so each
// element's address is known. Small arrays are unrolled, and inner loops and branches become jumps.

#include <algorithm>
#include <deque>

#include "base/errors.h"
#include "control/execution.h"
#include "control/scalar_machine.h"
#include "core/backend.h"
#include "ir/repeat.h"
#include "ops/elementwise/map_operation.h"
#include "ops/index/index_operation.h"

namespace numweft::control {
namespace {

/// On more elements than this, a fused kernel is faster than as many instructions.
constexpr int64_t kMostElements = 32;
constexpr size_t kMostInstructions = 1 << 14;

/// Ends the translation. The loop then runs as a plan.
struct TooLarge {};

std::byte* element_of(const Tensor& x, const Dims& shape, int64_t position) {
  const Dims strides = broadcast_strides(x.shape(), x.strides(), shape);
  return address_of(x) + offset_at(position, shape, strides) * itemsize(x.dtype());
}

std::byte* element_of(const Tensor& x, int64_t position) {
  return element_of(x, x.shape(), position);
}

std::optional<Opcode> own_opcode(const ir::Node& node) {
  const int type = node.type == float32 ? 0 : node.type == float64 ? 1 : 2;
  if (type == 2 && node.type != int64 && node.type != uint64) return std::nullopt;
  constexpr std::array kOps{ir::Op::kAdd, ir::Op::kSubtract, ir::Op::kMultiply};
  const auto* const op = std::ranges::find(kOps, node.op);
  if (op == kOps.end()) return std::nullopt;
  return static_cast<Opcode>(type * std::ssize(kOps) + (op - kOps.begin()));
}

/// A program, with the memory that its addresses lead to.
struct Translation {
  ScalarProgram program;
  std::deque<ElementBits> registers;
  Tensors arrays;
};

class Translator final : public Tracer {
 public:
  explicit Translator(Translation& translation)
      : translation_(translation), code_(translation.program.instructions) {}

  /// The carries start in `results`.
  void add_loop(const Call& call, std::span<const Tensor> results) {
    const Control& loop = Control::of(call);
    const size_t carries = loop.carry_count;
    const auto [length, reverse] = loop.turns;
    if (length == 0) return;
    std::byte* const turn = new_register();
    if (length) add_move(turn, constant(reverse ? *length - 1 : 0), sizeof(int64_t));
    const int top = label();
    if (!length) add({.opcode = Opcode::kJumpUnless, .a = address_of(results[0])});

    Tensors arguments = part_of(call.inputs, 0);
    std::ranges::copy(results.first(carries), arguments.begin());
    for (size_t i = carries; i < carries + loop.item_count; ++i) {
      arguments[i] = allocate(call.name(), spec_of(item_at(call.inputs[i], 0)));
      add_item_moves(Opcode::kLoad, call.inputs[i], turn, arguments[i]);
    }
    const Tensors outputs = take_turn(loop, arguments);
    first_stack_move_ = position();
    for (size_t k = carries; k < results.size(); ++k)
      add_item_moves(Opcode::kStore, results[k], turn, outputs[k]);
    for (size_t i = 0; i < carries; ++i) {
      if (!compute_into(results[i], outputs[i]))
        write_in_place(call.name(), results[i], outputs[i]);
    }

    if (length) {
      return add({.opcode = Opcode::kNextTurn,
                  .result = turn,
                  .b = constant(reverse ? -1 : *length),
                  .number = reverse ? -1 : 1,
                  .target = top});
    }
    add({.opcode = Opcode::kJump, .target = top});
    code_[top].target = label();
  }

  Tensor allocate(std::string_view operation, const ResultSpec& spec) override {
    if (element_count(spec.shape) > kMostElements || !spec.backend->capabilities().uses_host_memory)
      throw TooLarge();
    return translation_.arrays.emplace_back(
        allocate_tensor(operation, spec.shape, spec.dtype, *spec.backend));
  }

  void record(const Call& call, std::span<const Tensor> results) override {
    const Operation& operation = call.operation;
    if (&operation == &kBranch) return add_branch(call, results);
    if (&operation == &kLoop) {
      for (size_t i = 0; i < Control::of(call).carry_count; ++i)
        write_in_place(call.name(), results[i], call.inputs[i]);
      return add_loop(call, results);
    }
    if (&operation == &kWrite) {
      const ir::Formula& cast = ir::cast_formula(call.inputs[0].dtype(), results[0].dtype());
      return add_map({&cast, results[0].shape(), {MapArgument::tensor()}}, call.inputs, results);
    }
    if (&operation == &kMap && is_plain(call.attributes.as<MapAttributes>()))
      return add_map(call.attributes.as<MapAttributes>(), call.inputs, results);
    const bool scatters = operation.derivatives == &kScatterDerivatives;
    if ((scatters || operation.derivatives == &kGatherDerivatives) && is_plain(selection_of(call)))
      return add_indexed(call, results[0], scatters);
    add_call(call, results);
  }

  // A body that has been traced makes nothing but calls.
  Tensor feed(const ResultSpec& /*spec*/, std::function<Tensor()> /*source*/) override {
    throw TooLarge();
  }
  void begin_rematerialization() override {}
  void touch(std::shared_ptr<Slot> /*slot*/, bool /*reads*/) override { throw TooLarge(); }
  void give_up(std::string_view /*reason*/) override { throw TooLarge(); }
  void depend_on(std::function<bool()> /*has_changed*/) override {}
  void undo_at_end(std::function<const char*()> /*undo*/) override { throw TooLarge(); }
  void borrow(const Tensor& /*x*/) override { throw TooLarge(); }

 private:
  static bool is_plain(const MapAttributes& map) {
    return !ir::has_loop(*map.formula) &&
           std::ranges::all_of(map.arguments, [](const MapArgument& argument) {
             return argument == MapArgument::tensor() ||
                    argument == MapArgument::value(argument.scalar) ||
                    argument == MapArgument::index(argument.axis);
           });
  }

  static bool is_plain(const Selection& selection) {
    return selection.bounds != Bounds::kTrusted && !selection.adds &&
           std::ranges::count(selection.indices, uint64, &Tensor::dtype) == 0;
  }

  static void require_small(const Dims& shape) {
    if (element_count(shape) > kMostElements) throw TooLarge();
  }

  int position() const { return static_cast<int>(code_.size()); }

  /// The position of the next instruction, as a place that a jump leads to.
  int label() { return last_label_ = position(); }

  /// Lets the instruction that computes the `next` value of a single element write it straight to
  /// the `carry`, if nothing after it reads the old value. That shortens the chain of operations
  /// from one turn to the next, which bounds a recurrence.
  bool compute_into(const Tensor& carry, const Tensor& next) {
    if (carry.size() != 1) return false;
    std::byte* const to = address_of(carry);
    const std::byte* const from = address_of(next);
    for (int i = position() - 1; i >= last_label_; --i) {
      ScalarInstruction& now = code_[i];
      // An indexed move may reach either of the two by another address.
      const bool is_indexed = now.opcode == Opcode::kLoad || now.opcode == Opcode::kStore;
      if (now.opcode >= Opcode::kCall || (is_indexed && i < first_stack_move_)) return false;
      if (now.result == from) {
        now.result = to;
        for (ScalarInstruction& later : std::span(code_).subspan(i + 1)) {
          for (const std::byte** operand : {&later.a, &later.b, &later.c})
            *operand = *operand == from ? to : *operand;
        }
        return true;
      }
      if (now.result == to || now.a == to || now.b == to || now.c == to) return false;
    }
    return false;
  }

  void add(const ScalarInstruction& instruction) {
    if (code_.size() == kMostInstructions) throw TooLarge();
    code_.push_back(instruction);
  }

  std::byte* new_register(const ElementBits& bits = {}) {
    return reinterpret_cast<std::byte*>(&translation_.registers.emplace_back(bits));
  }
  std::byte* constant(int64_t value) { return new_register(ElementBits::of(value)); }

  void add_move(std::byte* to, const std::byte* from, int size) {
    const Opcode opcode = size == 4 ? Opcode::kMove4 : size == 8 ? Opcode::kMove8 : Opcode::kMove;
    if (to != from) add({.opcode = opcode, .result = to, .a = from, .size = size});
  }

  /// Moves an element between `dense` and `indexed[index * stride]`.
  void add_indexed_move(Opcode opcode, std::byte* indexed, const std::byte* index, int64_t stride,
                        std::byte* dense, int size) {
    const bool loads = opcode == Opcode::kLoad;
    add({opcode, loads ? dense : indexed, loads ? indexed : dense, index, nullptr, stride * size,
         size});
  }

  void add_item_moves(Opcode opcode, const Tensor& stack, const std::byte* turn,
                      const Tensor& item) {
    require_small(item.shape());
    const Tensor first = item_at(stack, 0);
    for (int64_t i = 0; i < item.size(); ++i) {
      add_indexed_move(opcode, element_of(first, i), turn, stack.strides()[0], element_of(item, i),
                       itemsize(item.dtype()));
    }
  }

  /// The formula at one point.
  void add_formula(const ir::Formula& formula, const std::vector<const std::byte*>& inputs,
                   const std::vector<std::byte*>& outputs) {
    std::vector<const std::byte*> values;
    for (const ir::Node& node : formula.nodes) {
      if (node.op == ir::Op::kInput || node.op == ir::Op::kConstant) {
        values.push_back(node.op == ir::Op::kInput ? inputs[node.immediate]
                                                   : new_register(ElementBits::of(node.immediate)));
        continue;
      }
      // An output may be an input, so only the last node writes to it directly.
      const bool is_result = &node == &formula.nodes.back() && outputs.size() == 1 &&
                             formula.outputs[0] == std::ssize(values);
      std::array<const std::byte*, 3> operands{};
      for (size_t i = 0; i < operands.size(); ++i)
        operands[i] = values[node.args[std::min(i, node.args.size() - 1)]];
      ScalarInstruction instruction{own_opcode(node).value_or(Opcode::kFunction),
                                    is_result ? outputs[0] : new_register(), operands[0],
                                    operands[1], operands[2]};
      instruction.function = element_function(node, formula.nodes[node.args.back()].type);
      if (instruction.function == nullptr) throw TooLarge();
      add(instruction);
      values.push_back(instruction.result);
    }
    for (int k = 0; k < formula.output_count(); ++k)
      add_move(outputs[k], values[formula.outputs[k]], itemsize(formula.output_type(k)));
  }

  const std::byte* cast(const std::byte* value, DType from, DType to) {
    if (from == to) return value;
    std::byte* const result = new_register();
    add_formula(ir::cast_formula(from, to), {value}, {result});
    return result;
  }

  void add_map(const MapAttributes& map, std::span<const Tensor> tensors,
               std::span<const Tensor> results) {
    require_small(map.shape);
    for (int64_t point = 0; point < element_count(map.shape); ++point) {
      std::vector<const std::byte*> inputs;
      const Tensor* next = tensors.data();
      for (const MapArgument& argument : map.arguments) {
        if (argument.kind == Access::Kind::kIndex) {
          Dims strides = Dims::filled(map.shape.size(), 0);
          strides[argument.axis] = 1;
          inputs.push_back(cast(constant(offset_at(point, map.shape, strides)), int64,
                                map.formula->inputs[inputs.size()]));
        } else {
          inputs.push_back(argument.is_tensor() ? element_of(*next++, map.shape, point)
                                                : new_register(argument.scalar));
        }
      }
      std::vector<std::byte*> outputs;
      for (const Tensor& result : results) outputs.push_back(element_of(result, point));
      add_formula(*map.formula, inputs, outputs);
    }
  }

  /// Checks the indices of one selected element, and gives the register with their offset.
  const std::byte* add_offset(std::string_view name, const Tensor& indexed,
                              const Selection& selection, int64_t point) {
    const std::byte* offset = constant(0);
    for (int i = 0; i < selection.axes.size(); ++i) {
      const Tensor& indices = selection.indices[i];
      const auto axis = static_cast<int>(selection.axes[i]);
      const std::byte* const index =
          cast(element_of(indices, selection.shape, point), indices.dtype(), int64);
      std::vector<std::string_view>& names = translation_.program.names;
      add({Opcode::kOffset, new_register(), index, constant(indexed.shape()[axis]), offset,
           indexed.strides()[axis], selection.bounds == Bounds::kWrapping ? 1 : 0,
           static_cast<int>(names.size())});
      names.push_back(name);
      offset = code_.back().result;
    }
    return offset;
  }

  void add_indexed(const Call& call, const Tensor& result, bool scatters) {
    const Selection selection = selection_of(call);
    require_small(selection.shape);
    if (scatters) write_in_place(call.name(), result, call.inputs[0]);
    const Tensor& indexed = scatters ? result : call.inputs[0];
    const Tensor& dense = scatters ? call.inputs[1] : result;
    // A write with a bad index writes nothing, so all are checked first.
    std::vector<const std::byte*> offsets;
    for (int64_t point = 0; point < element_count(selection.shape); ++point)
      offsets.push_back(add_offset(call.name(), indexed, selection, point));
    Dims walked_strides;
    for (const int64_t axis : selection.walked)
      walked_strides.push_back(axis < 0 ? 0 : indexed.strides()[static_cast<int>(axis)]);
    const int size = itemsize(indexed.dtype());
    for (int64_t point = 0; point < std::ssize(offsets); ++point) {
      add_indexed_move(
          scatters ? Opcode::kStore : Opcode::kLoad,
          address_of(indexed) + offset_at(point, selection.shape, walked_strides) * size,
          offsets[point], 1, element_of(dense, selection.shape, point), size);
    }
  }

  void add_branch(const Call& call, std::span<const Tensor> results) {
    const Control& branch = Control::of(call);
    Tensors arguments = part_of(call.inputs, 0);
    for (size_t k = 0; k < results.size(); ++k) {
      const std::optional<size_t> i = branch.overwrites[k];
      if (!i) continue;
      write_in_place(call.name(), results[k], arguments[*i]);
      arguments[*i] = results[k];
    }
    const int choice = position();
    add({.opcode = Opcode::kJumpUnless, .a = address_of(call.inputs[0])});
    take_branch(branch.bodies[0], arguments, results);
    const int exit = position();
    add({Opcode::kJump});
    code_[choice].target = label();
    take_branch(branch.bodies[1], arguments, results);
    code_[exit].target = label();
  }

  /// Any other operation runs its usual kernel.
  void add_call(const Call& call, std::span<const Tensor> results) {
    for (const Tensor& x : call.inputs) require_small(x.shape());
    std::vector<std::function<void()>>& calls = translation_.program.calls;
    add({.opcode = Opcode::kCall, .target = static_cast<int>(calls.size())});
    calls.emplace_back([operation = &call.operation, inputs = part_of(call.inputs, 0),
                        attributes = call.attributes.retained(), name = call.name(),
                        outputs = part_of(results, 0)] {
      evaluate({*operation, inputs, attributes, name}, outputs);
    });
  }

  Translation& translation_;
  std::vector<ScalarInstruction>& code_;
  int last_label_ = 0;
  /// Where the latest loop's body ends, and the moves to its stacked results begin.
  int first_stack_move_ = 0;
};

}  // namespace

bool run_on_scalar_machine(const Call& call, std::span<const Tensor> results) {
  std::atomic<bool>& is_too_large = Control::of(call).cache->is_too_large_for_scalars;
  const auto is_on_host = [](const Tensor& x) { return capabilities_of(x).uses_host_memory; };
  if (is_too_large || !std::ranges::all_of(call.inputs, is_on_host) ||
      !std::ranges::all_of(results, is_on_host))
    return false;
  Translation translation;
  try {
    Translator(translation).add_loop(call, results);
  } catch (const TooLarge&) {
    is_too_large = true;
    return false;
  }
  translation.program.instructions.push_back({Opcode::kEnd});
  translation.program.run();
  return true;
}

}  // namespace numweft::control
