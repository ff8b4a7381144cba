#include "control/scalar_machine.h"

#include <cstring>

#include "base/errors.h"
#include "base/interrupts.h"
#include "control/native_loop.h"

namespace numweft::control {
namespace {

/// Asking costs as much as a few turns of a short loop.
constexpr uint32_t kJumpsBetweenInterruptions = 1024;
/// By then, the loop has taken about as long as making its machine code does.
constexpr uint32_t kJumpsBeforeCompiling = 500;

template <class T>
T load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
void store(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof(T));
}

[[gnu::always_inline]] inline void move(std::byte* to, const std::byte* from, int size) {
  if (size == 8) return store(to, load<uint64_t>(from));
  if (size == 4) return store(to, load<uint32_t>(from));
  if (size == 1) return store(to, *from);
  std::memmove(to, from, static_cast<size_t>(size));
}

}  // namespace

void throw_bad_index(std::string_view name, int64_t index, int64_t length) {
  fail<IndexError>("{}: {} is out of range for an axis of size {}", name, index, length);
}

void ScalarProgram::run() const {
  const ScalarInstruction* const first = instructions.data();
  uint32_t jumps = 0;
  std::unique_ptr<NativeLoop> native;
  const auto jump = [&](const ScalarInstruction& from) {
    if (++jumps == kJumpsBeforeCompiling && !native) native = NativeLoop::of(instructions);
    if (native || jumps % kJumpsBetweenInterruptions == 0) allow_interruption();
    return first + from.target;
  };
  for (const ScalarInstruction* next = first;;) {
    if (native) {
      next = first + native->run_from(next - first);
      // The machine code counts its jumps only until it returns.
      if (++jumps % kJumpsBetweenInterruptions == 0) allow_interruption();
    }
    const ScalarInstruction& now = *next++;
    switch (now.opcode) {
      case Opcode::kFunction: now.function(now.result, now.a, now.b, now.c, 1); break;
      case Opcode::kMove4: move(now.result, now.a, 4); break;
      case Opcode::kMove8: move(now.result, now.a, 8); break;
      case Opcode::kMove: move(now.result, now.a, now.size); break;
      case Opcode::kLoad:
        move(now.result, now.a + load<int64_t>(now.b) * now.size, now.size);
        break;
      case Opcode::kStore:
        move(now.result + load<int64_t>(now.b) * now.size, now.a, now.size);
        break;
      case Opcode::kOffset: {
        const int64_t index = checked_index(names[now.target], load<int64_t>(now.a),
                                            load<int64_t>(now.b), now.size == 1);
        store(now.result, load<int64_t>(now.c) + index * now.number);
        break;
      }
      case Opcode::kCall: calls[now.target](); break;
      case Opcode::kBlock: now.function(now.result, now.a, now.b, now.c, now.number); break;
      case Opcode::kJump: next = jump(now); break;
      case Opcode::kJumpUnless:
        if (*now.a == std::byte{0}) next = first + now.target;
        break;
      case Opcode::kNextTurn: {
        const int64_t turn = load<int64_t>(now.result) + now.number;
        store(now.result, turn);
        if (turn != load<int64_t>(now.b)) next = jump(now);
        break;
      }
      case Opcode::kEnd: return;
    }
  }
}

}  // namespace numweft::control
