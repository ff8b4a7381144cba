#pragma once

// An interpreter for loops over single elements and short blocks, where launching a kernel for each
// operation would cost a hundred times its work. An instruction names its operands by their
// addresses, which stay the same while the loop runs. Arithmetic gives the same bits as a map does.
// On x86-64, a loop that has run for a while goes on as machine code.

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "primitives/element_function.h"

namespace numweft::control {

enum class Opcode : uint8_t {
  /// `result = function(a, b, c)`, which computes the node `op` of operands whose last has `type`.
  kFunction,
  /// `result = a`, of 4 bytes, 8 bytes or `size` bytes.
  kMove4,
  kMove8,
  kMove,
  /// `result = a[b]` and `result[b] = a`, for an int64 `b` and elements of `size` bytes.
  kLoad,
  kStore,
  /// `result = c + a * number`, for an index `a` into an axis of size `b`. `c` is an int64 too. A
  /// bad index throws in the name `names[target]`. If `size` is 1, negative ones count from the
  /// end.
  kOffset,

  // From here on, instructions do more than their operands tell.
  /// Runs `calls[target]`.
  kCall,
  /// `function` on blocks of `number` elements.
  kBlock,
  kJump,
  /// Jumps if the bool `a` is false.
  kJumpUnless,
  /// Adds `number` to the int64 `result`, and jumps unless it has become `b`.
  kNextTurn,
  kEnd,
};

struct ScalarInstruction {
  Opcode opcode;
  std::byte* result = nullptr;
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  const std::byte* c = nullptr;
  int64_t number = 0;
  int size = 0;
  /// The instruction that a jump leads to, or a position in one of the program's lists.
  int target = 0;
  ElementFunction function = nullptr;
  ir::Op op = ir::Op::kConstant;
  DType type = bool_;
  DType result_type = bool_;
};

[[noreturn]] void throw_bad_index(std::string_view name, int64_t index, int64_t length);

/// The position that an index into an axis means. If it `wraps`, a negative one counts from the
/// end.
inline int64_t checked_index(std::string_view name, int64_t given, int64_t length, bool wraps) {
  const int64_t index = given < 0 && wraps ? given + length : given;
  if (index < 0 || index >= length) throw_bad_index(name, given, length);
  return index;
}

struct ScalarProgram {
  /// The last is a kEnd.
  std::vector<ScalarInstruction> instructions;
  std::vector<std::string_view> names;
  std::vector<std::function<void()>> calls;

  void run() const;
};

}  // namespace numweft::control
