#include "control/assembler.h"

#include <algorithm>

#include "base/errors.h"
#include "core/backend.h"
#include "core/strided_copy.h"

namespace numweft::control {
namespace {

/// From more elements than this on, a vector loop is faster than as many instructions.
constexpr int64_t kMostUnrolled = 3;
constexpr size_t kMostInstructions = 1 << 14;

Dims strides_over(const Tensor& x, const Dims& shape) {
  return broadcast_strides(x.shape(), x.strides(), shape);
}

std::byte* element_of(const Tensor& x, const Dims& shape, int64_t position) {
  return address_of(x) + offset_at(position, shape, strides_over(x, shape)) * itemsize(x.dtype());
}

int64_t checked_count(const Dims& shape) {
  if (element_count(shape) > Assembler::kMostElements) throw TooLarge();
  return element_count(shape);
}

Tensor host_bytes(int64_t bytes) {
  return allocate_tensor("loop", {bytes}, uint8, backend_of(Device()));
}

}  // namespace

void Assembler::add(const ScalarInstruction& instruction) {
  if (program.instructions.size() == kMostInstructions) throw TooLarge();
  program.instructions.push_back(instruction);
}

void Assembler::add_call(std::function<void()> call) {
  add({.opcode = Opcode::kCall, .target = static_cast<int>(program.calls.size())});
  program.calls.push_back(std::move(call));
}

std::byte* Assembler::new_register(const ElementBits& bits) {
  return reinterpret_cast<std::byte*>(&registers_.emplace_back(bits));
}

std::byte* Assembler::new_block(int64_t bytes) {
  return address_of(blocks_.emplace_back(host_bytes(bytes)));
}

std::byte* Assembler::temporary(int64_t bytes) {
  if (temporaries_in_use_ == temporaries_.size()) temporaries_.push_back(host_bytes(bytes));
  Tensor& block = temporaries_[temporaries_in_use_++];
  // Earlier instructions go on using the smaller one.
  if (block.size() < bytes) blocks_.push_back(std::exchange(block, host_bytes(bytes)));
  return address_of(block);
}

void Assembler::add_move(std::byte* to, const std::byte* from, int size) {
  const Opcode opcode = size == 4 ? Opcode::kMove4 : size == 8 ? Opcode::kMove8 : Opcode::kMove;
  if (to != from) add({.opcode = opcode, .result = to, .a = from, .size = size});
}

void Assembler::add_copy(std::byte* to, const std::byte* from, const Mover& mover) {
  add_call([=] { mover(to, from); });
}

Assembler::Slot Assembler::add_broadcast(const Tensor& x, const Dims& shape) {
  const Dims strides = strides_over(x, shape);
  if (std::ranges::count(strides, 0) == strides.size()) return {address_of(x)};
  const int64_t count = checked_count(shape);
  if (x.size() == count && x.is_contiguous()) return {address_of(x), true};
  std::byte* const block = temporary(count * itemsize(x.dtype()));
  add_copy(block, address_of(x), {shape, contiguous_strides(shape), strides, itemsize(x.dtype())});
  block_elements += count;
  return {block, true};
}

const std::byte* Assembler::add_contiguous(const Tensor& x) {
  Slot values = add_broadcast(x, x.shape());
  if (x.size() > 1) spread(values, x.size(), itemsize(x.dtype()));
  return values.address;
}

Assembler::Slot Assembler::index_block(const Dims& shape, int axis, DType dtype) {
  const int64_t count = element_count(shape);
  const int64_t pitch = contiguous_strides(shape)[axis];
  auto* const indices = reinterpret_cast<int64_t*>(new_block(count * itemsize(int64)));
  for (int64_t i = 0; i < count; ++i) indices[i] = i / pitch % shape[axis];
  return cast({reinterpret_cast<std::byte*>(indices), true, true}, int64, dtype, count);
}

void Assembler::spread(Slot& value, int64_t count, int size) {
  if (value.is_block) return;
  std::byte* const block = value.is_constant ? new_block(count * size) : temporary(count * size);
  const auto fill = [=, from = value.address] { fill_elements(block, from, count, size); };
  value.is_constant ? fill() : add_call(fill);
  value = {block, true, value.is_constant};
}

// What follows from constants alone is computed here, and not at each turn.
Assembler::Slot Assembler::add_node(const ir::Node& node, DType operand, std::span<Slot*> args,
                                    int64_t count, std::byte* result) {
  const bool is_block = std::ranges::any_of(args, &Slot::is_block);
  const bool is_constant = std::ranges::all_of(args, &Slot::is_constant);
  ElementFunction function =
      is_block && args.size() == 2 && !args[1]->is_block ? block_function_of_scalar(node) : nullptr;
  if (function == nullptr) {
    function = is_block ? block_function(node, operand) : element_function(node, operand);
    for (size_t i = 0; is_block && i < args.size(); ++i)
      spread(*args[i], count, node.op == ir::Op::kSelect && i == 0 ? 1 : itemsize(operand));
  }
  if (function == nullptr) throw TooLarge();
  const int64_t bytes = count * itemsize(node.type);
  if (is_constant || result == nullptr || is_block != (count > 1))
    result = !is_block ? new_register() : is_constant ? new_block(bytes) : temporary(bytes);
  const auto arg = [&](size_t i) { return args[std::min(i, args.size() - 1)]->address; };
  if (is_constant) {
    function(result, arg(0), arg(1), arg(2), is_block ? count : 1);
  } else {
    add({.opcode = is_block ? Opcode::kBlock : Opcode::kFunction,
         .result = result,
         .a = arg(0),
         .b = arg(1),
         .c = arg(2),
         .number = count,
         .function = function,
         .op = node.op,
         .type = operand,
         .result_type = node.type});
    block_elements += is_block ? count : 0;
  }
  return {result, is_block, is_constant};
}

std::vector<Assembler::Slot> Assembler::add_formula(const ir::Formula& formula,
                                                    const std::vector<Slot>& inputs, int64_t count,
                                                    std::byte* result) {
  std::vector<Slot> values;
  for (const ir::Node& node : formula.nodes) {
    if (node.op == ir::Op::kInput || node.op == ir::Op::kConstant) {
      values.push_back(node.op == ir::Op::kInput
                           ? inputs[node.immediate]
                           : Slot{new_register(ElementBits::of(node.immediate)), false, true});
      continue;
    }
    // An output may be an input, so only the last node writes to it directly.
    const bool is_result =
        &node == &formula.nodes.back() && formula.outputs[0] == std::ssize(values);
    std::vector<Slot*> args;
    for (const int arg : node.args) args.push_back(&values[arg]);
    values.push_back(add_node(node, formula.nodes[node.args.back()].type, args, count,
                              is_result ? result : nullptr));
  }
  std::vector<Slot> outputs;
  for (const int output : formula.outputs) outputs.push_back(values[output]);
  return outputs;
}

Assembler::Slot Assembler::cast(Slot value, DType from, DType to, int64_t count) {
  return from == to ? value : add_formula(ir::cast_formula(from, to), {value}, count)[0];
}

void Assembler::add_unrolled_map(const MapAttributes& map, std::span<const Tensor> tensors,
                                 std::span<const Tensor> results) {
  for (int64_t point = 0; point < element_count(map.shape); ++point) {
    std::vector<Slot> inputs;
    const Tensor* next = tensors.data();
    for (const MapArgument& argument : map.arguments) {
      if (argument.kind == Access::Kind::kIndex) {
        const int64_t index =
            point / contiguous_strides(map.shape)[argument.axis] % map.shape[argument.axis];
        inputs.push_back(
            cast({constant(index), false, true}, int64, map.formula->inputs[inputs.size()], 1));
      } else {
        inputs.push_back(argument.is_tensor() ? Slot{element_of(*next++, map.shape, point)}
                                              : Slot{new_register(argument.scalar), false, true});
      }
    }
    const auto place = [&](size_t k) { return element_of(results[k], map.shape, point); };
    const std::vector<Slot> outputs =
        add_formula(*map.formula, inputs, 1, results.size() == 1 ? place(0) : nullptr);
    for (size_t k = 0; k < results.size(); ++k)
      add_move(place(k), outputs[k].address, itemsize(results[k].dtype()));
  }
}

void Assembler::add_map(const MapAttributes& map, std::span<const Tensor> tensors,
                        std::span<const Tensor> results) {
  const Dims& shape = map.shape;
  if (map.formula->is_identity() && tensors.size() == 1 && results.size() == 1 &&
      same_elements(tensors[0], results[0]))
    return;
  const int64_t count = checked_count(shape);
  if (count <= kMostUnrolled) return add_unrolled_map(map, tensors, results);
  const auto store = [&](const Tensor& result, const std::byte* from, const Dims& strides) {
    add_copy(address_of(result), from,
             {shape, result.strides(), strides, itemsize(result.dtype())});
    block_elements += count;
  };
  if (map.formula->is_identity() && tensors.size() == 1 && results.size() == 1)
    return store(results[0], address_of(tensors[0]), strides_over(tensors[0], shape));
  temporaries_in_use_ = 0;
  std::vector<Slot> inputs;
  const Tensor* next = tensors.data();
  for (const MapArgument& argument : map.arguments) {
    inputs.push_back(argument.is_tensor() ? add_broadcast(*next++, shape)
                     : argument.kind == Access::Kind::kIndex
                         ? index_block(shape, argument.axis, map.formula->inputs[inputs.size()])
                         : Slot{new_register(argument.scalar), false, true});
  }
  std::byte* const direct =
      results.size() == 1 && results[0].is_contiguous() ? address_of(results[0]) : nullptr;
  const std::vector<Slot> outputs = add_formula(*map.formula, inputs, count, direct);
  for (size_t k = 0; k < results.size(); ++k) {
    if (outputs[k].is_block && outputs[k].address == direct) continue;
    store(results[k], outputs[k].address,
          outputs[k].is_block ? contiguous_strides(shape) : Dims::filled(shape.size(), 0));
  }
}

void Assembler::add_displaced_moves(Opcode opcode, const Tensor& indexed, const Dims& strides,
                                    const Tensor& dense, const Dims& shape,
                                    const std::byte* offsets, const Dims& offset_strides) {
  const bool loads = opcode == Opcode::kLoad;
  const int size = itemsize(indexed.dtype());
  const int64_t count = checked_count(shape);
  for (int64_t point = 0; count <= kMostUnrolled && point < count; ++point) {
    std::byte* const first = address_of(indexed) + offset_at(point, shape, strides) * size;
    std::byte* const element = element_of(dense, shape, point);
    add({opcode, loads ? element : first, loads ? first : element,
         offsets + offset_at(point, shape, offset_strides) * itemsize(int64), nullptr, 0, size});
  }
  if (count <= kMostUnrolled) return;
  const Dims dense_strides = strides_over(dense, shape);
  const Mover mover(shape, loads ? dense_strides : strides, loads ? strides : dense_strides, size,
                    loads ? Mover::Displaced::kSource : Mover::Displaced::kDestination,
                    offset_strides);
  add_call(
      [=, to = address_of(loads ? dense : indexed), from = address_of(loads ? indexed : dense)] {
        mover(to, from, reinterpret_cast<const int64_t*>(offsets));
      });
}

void Assembler::add_item_moves(Opcode opcode, const Tensor& stack, const std::byte* turn,
                               const Tensor& item) {
  const Dims& shape = item.shape();
  const Dims strides = stack.strides().slice(1, stack.ndim());
  const std::byte* offset = turn;
  if (stack.strides()[0] != 1) {
    Slot position{turn};
    Slot stride{constant(stack.strides()[0])};
    std::array args{&position, &stride};
    offset = add_node({ir::Op::kMultiply, int64}, int64, args, 1, nullptr).address;
  }
  add_displaced_moves(opcode, stack, strides, item, shape, offset, Dims::filled(shape.size(), 0));
}

const std::byte* Assembler::add_offsets(std::string_view name, const Tensor& indexed,
                                        const Selection& selection, const Dims& shape) {
  const int64_t count = checked_count(shape);
  const bool wraps = selection.bounds == Bounds::kWrapping;
  std::byte* const block = count == 1 ? nullptr : temporary(count * itemsize(int64));
  const std::byte* offsets = count == 1 ? constant(0) : block;
  for (int i = 0; i < selection.axes.size(); ++i) {
    const Tensor& given = selection.indices[i];
    const int64_t size = indexed.shape()[static_cast<int>(selection.axes[i])];
    const int64_t stride = indexed.strides()[static_cast<int>(selection.axes[i])];
    const Slot indices = cast(add_broadcast(given, shape), given.dtype(), int64, count);
    if (count == 1) {
      add({Opcode::kOffset, new_register(), indices.address, constant(size), offsets, stride,
           wraps ? 1 : 0, static_cast<int>(program.names.size())});
      program.names.push_back(name);
      offsets = program.instructions.back().result;
      continue;
    }
    add_call([=, sums = reinterpret_cast<int64_t*>(block),
              from = reinterpret_cast<const int64_t*>(indices.address)] {
      for (int64_t k = 0; k < count; ++k)
        sums[k] = (i > 0 ? sums[k] : 0) +
                  checked_index(name, from[indices.is_block ? k : 0], size, wraps) * stride;
    });
  }
  return offsets;
}

// A write with a bad index writes nothing, so all are checked first.
void Assembler::add_indexed(Opcode opcode, std::string_view name, const Tensor& indexed,
                            const Selection& selection, const Tensor& dense) {
  if (element_count(selection.shape) == 0) return;
  temporaries_in_use_ = 0;
  Dims shape;
  for (const Tensor& indices : selection.indices) broadcast_into(shape, indices.shape());
  Dims strides;
  for (const int64_t axis : selection.walked) {
    const auto d = static_cast<int>(axis);
    strides.push_back(axis < 0 || indexed.shape()[d] == 1 ? 0 : indexed.strides()[d]);
  }
  add_displaced_moves(opcode, indexed, strides, dense, selection.shape,
                      add_offsets(name, indexed, selection, shape),
                      broadcast_strides(shape, contiguous_strides(shape), selection.shape));
}

}  // namespace numweft::control
