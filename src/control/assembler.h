#pragma once

// Writes operations on arrays as instructions of the scalar machine. The arrays have real memory,
// so each address is known. A few elements are unrolled, and more are a block for a vector loop.

#include <deque>

#include "control/mover.h"
#include "control/scalar_machine.h"
#include "ops/elementwise/map_operation.h"
#include "ops/index/index_operation.h"

namespace numweft::control {

/// Ends the translation. The loop then runs as a plan.
struct TooLarge {};

class Assembler {
 public:
  /// An operation on more elements than this is worth several threads.
  static constexpr int64_t kMostElements = 1 << 15;

  void add(const ScalarInstruction& instruction);
  void add_call(std::function<void()> call);
  std::byte* new_register(const ElementBits& bits = {});
  std::byte* constant(int64_t value) { return new_register(ElementBits::of(value)); }
  void add_move(std::byte* to, const std::byte* from, int size);

  /// The formula must have no loop, and its arguments no placements.
  void add_map(const MapAttributes& map, std::span<const Tensor> tensors,
               std::span<const Tensor> results);
  /// Moves `item` from or to `stack[turn]`, by a kLoad or a kStore.
  void add_item_moves(Opcode opcode, const Tensor& stack, const std::byte* turn,
                      const Tensor& item);
  /// A gather, by a kLoad, or a scatter, by a kStore, whose indices are checked and not uint64.
  void add_indexed(Opcode opcode, std::string_view name, const Tensor& indexed,
                   const Selection& selection, const Tensor& dense);
  /// The elements of `x` in order, which this copies if need be.
  const std::byte* add_contiguous(const Tensor& x);

  ScalarProgram program;
  /// How many elements the instructions on blocks pass over, in all.
  int64_t block_elements = 0;

 private:
  /// The values of a formula's node.
  struct Slot {
    const std::byte* address;
    bool is_block = false;
    /// Whether they are known already, and stay as they are.
    bool is_constant = false;
  };

  std::byte* new_block(int64_t bytes);
  /// A block that serves only until the present operation ends.
  std::byte* temporary(int64_t bytes);
  void add_copy(std::byte* to, const std::byte* from, const Mover& mover);
  Slot add_broadcast(const Tensor& x, const Dims& shape);
  Slot index_block(const Dims& shape, int axis, DType dtype);
  void spread(Slot& value, int64_t count, int size);
  Slot add_node(const ir::Node& node, DType operand, std::span<Slot*> args, int64_t count,
                std::byte* result);
  /// `result`, if it is set, is where the only output may be computed.
  std::vector<Slot> add_formula(const ir::Formula& formula, const std::vector<Slot>& inputs,
                                int64_t count, std::byte* result = nullptr);
  Slot cast(Slot value, DType from, DType to, int64_t count);
  void add_unrolled_map(const MapAttributes& map, std::span<const Tensor> tensors,
                        std::span<const Tensor> results);
  /// Checks the indices, and gives their offsets over `shape`.
  const std::byte* add_offsets(std::string_view name, const Tensor& indexed,
                               const Selection& selection, const Dims& shape);
  void add_displaced_moves(Opcode opcode, const Tensor& indexed, const Dims& strides,
                           const Tensor& dense, const Dims& shape, const std::byte* offsets,
                           const Dims& offset_strides);

  std::deque<ElementBits> registers_;
  Tensors blocks_;
  Tensors temporaries_;
  size_t temporaries_in_use_ = 0;
};

}  // namespace numweft::control
