// The loops around the instructions, and their registers. A loop's arguments are the slots (rdi),
// the rows that are left (rsi) and the columns (rdx). rax counts columns, and rcx is scratch.

#ifdef __x86_64__
#include "backends/cpu/map/vector_code.h"

#include <algorithm>
#include <cstddef>

#include "backends/cpu/map/vector_instructions.h"

namespace numweft::cpu {
namespace {

using Register = VectorInstructions::Register;
using namespace Xbyak::util;  // NOLINT(google-build-using-namespace): the registers' names

/// For the addresses of rows. From the fifth on, the caller expects them back unchanged.
constexpr std::array kPointers{8, 9, 10, 11, 3, 5, 12, 13, 14, 15};
constexpr size_t kScratchPointers = 4;
constexpr int kVectorBytes = 64;

class LoopPrinter {
 public:
  LoopPrinter(VectorInstructions& code, const VectorLoop& loop)
      : code_(code), loop_(loop), uses_(loop.values.size()), cursor_of_(loop.values.size(), -1) {
    const auto is_wide = [](const auto& x) { return itemsize(x.type) == 8 && !is_complex(x.type); };
    code.lanes = std::ranges::any_of(loop.values, is_wide) ? 8 : 16;
    for (const VectorLoop::Store& store : loop.stores)
      cursors_.push_back({store.place, loop.values[store.value].type});
    for (const bool is_uniform : {false, true}) {
      for (size_t i = 0; i < loop.values.size(); ++i) {
        const VectorLoop::Value& value = loop.values[i];
        if (value.node != nullptr || value.bits || value.is_uniform != is_uniform) continue;
        cursor_of_[i] = static_cast<int>(cursors_.size());
        cursors_.push_back({value.place, value.type, is_uniform});
      }
    }
    int time = 0;
    for (; time < std::ssize(loop.values); ++time) {
      for (const int operand : loop.values[time].operands) uses_[operand].push_back(time);
    }
    for (const VectorLoop::Store& store : loop.stores) {
      // A complex number is only ever in memory, so its store uses its parts.
      const VectorLoop::Value& value = loop.values[store.value];
      for (const int used : is_complex(value.type) ? value.operands : std::vector{store.value})
        uses_[used].push_back(time);
      ++time;
    }
  }

  void print() {
    const size_t saved = std::clamp(cursors_.size(), kScratchPointers, kPointers.size());
    for (size_t i = kScratchPointers; i < saved; ++i) code_.push(Xbyak::Reg64(kPointers[i]));
    const auto frame =
        static_cast<uint32_t>(kVectorBytes * loop_.values.size() + 8 * cursors_.size());
    code_.sub(rsp, frame);
    for (size_t i = 0; i < cursors_.size(); ++i) {
      code_.mov(rcx, qword[slot_field(i, offsetof(Slot, bound))]);
      with_cursor(i, [&](const Xbyak::Operand& cursor) { code_.mov(cursor, rcx); });
    }
    Xbyak::Label row;
    code_.L(row);
    print_row();
    for (size_t i = 0; i < cursors_.size(); ++i) advance(i);
    code_.dec(rsi);
    code_.jg(row, Xbyak::CodeGenerator::T_NEAR);
    code_.add(rsp, frame);
    for (size_t i = saved; i-- > kScratchPointers;) code_.pop(Xbyak::Reg64(kPointers[i]));
    code_.vzeroupper();
    code_.ret();
  }

 private:
  /// The address of the present row of an input or a result.
  struct Cursor {
    VectorLoop::Place place;
    DType type;
    bool is_uniform = false;
  };

  Xbyak::RegExp slot_field(size_t cursor, size_t field) const {
    return rdi + (cursors_[cursor].place.slot * sizeof(Slot) + field);
  }
  /// Each value has a place on the stack, for when it is spilled or is the same all along a row.
  static Xbyak::RegExp home(int value) { return rsp + static_cast<size_t>(value) * kVectorBytes; }

  /// The first cursors are registers, and any others are on the stack.
  void with_cursor(size_t i, const auto& use) const {
    if (i < kPointers.size()) return use(Xbyak::Reg64(kPointers[i]));
    use(qword[home(static_cast<int>(loop_.values.size())) + 8 * i]);
  }
  Xbyak::Reg64 cursor_register(size_t i) {
    if (i < kPointers.size()) return Xbyak::Reg64(kPointers[i]);
    with_cursor(i, [&](const Xbyak::Operand& cursor) { code_.mov(rcx, cursor); });
    return rcx;
  }
  Xbyak::RegExp element(size_t i) {
    const Xbyak::Reg64 row = cursor_register(i);
    const int size = itemsize(cursors_[i].type);
    if (size <= 8) return row + rax * size;
    code_.lea(rcx, ptr[row + rax * 8]);
    return rcx + rax * 8;
  }

  void advance(size_t i) {
    const Cursor& cursor = cursors_[i];
    if (cursor.is_uniform && !cursor.place.has_pitch) return;
    cursor.place.has_pitch ? code_.mov(rcx, qword[slot_field(i, offsetof(Slot, pitch))])
                           : code_.imul(rcx, rdx, itemsize(cursor.type));
    with_cursor(i, [&](const Xbyak::Operand& address) { code_.add(address, rcx); });
  }

  /// Copies an input's one element to its home, as `broadcast` takes it.
  void keep_uniform(int value) {
    const DType type = loop_.values[value].type;
    const Xbyak::Reg64 from = cursor_register(cursor_of_[value]);
    const int size = itemsize(type);
    const Xbyak::Address small = size == 1 ? byte[from] : word[from];
    size == 8                 ? code_.mov(rcx, qword[from])
    : size == 4               ? code_.mov(ecx, dword[from])
    : is_signed_integer(type) ? code_.movsx(ecx, small)
                              : code_.movzx(ecx, small);
    if (type == bool_) {
      code_.neg(ecx);
      code_.sbb(ecx, ecx);
    }
    code_.mov(qword[home(value)], rcx);
  }

  void print_row() {
    constexpr auto kNear = Xbyak::CodeGenerator::T_NEAR;
    for (int i = 0; i < std::ssize(loop_.values); ++i) {
      const VectorLoop::Value& value = loop_.values[i];
      if (cursor_of_[i] >= 0 && value.is_uniform && !is_complex(value.type)) keep_uniform(i);
    }
    Xbyak::Label whole;
    Xbyak::Label test;
    Xbyak::Label end;
    code_.mov(ecx, (1 << code_.lanes) - 1);
    code_.kmovw(code_.tail, ecx);
    code_.xor_(eax, eax);
    code_.jmp(test, kNear);
    code_.align(32);
    code_.L(whole);
    print_points(false);
    code_.add(rax, code_.lanes);
    code_.L(test);
    code_.lea(rcx, ptr[rax + code_.lanes]);
    code_.cmp(rcx, rdx);
    code_.jle(whole, kNear);
    code_.mov(rcx, rdx);
    code_.sub(rcx, rax);
    code_.jle(end, kNear);
    code_.kmovd(k2, eax);
    code_.mov(eax, -1);
    code_.bzhi(ecx, eax, ecx);
    code_.kmovd(eax, k2);
    code_.kmovw(code_.tail, ecx);
    print_points(true);
    code_.L(end);
  }

  /// The work on one vector of points. Registers are given out in order, and if none is free, the
  /// value that is needed last gives way.
  void print_points(bool is_partial) {
    is_partial_ = is_partial;
    registers_.assign(loop_.values.size(), -1);
    for (time_ = 0; time_ < std::ssize(loop_.values); ++time_) {
      const VectorLoop::Value& value = loop_.values[time_];
      if (value.node == nullptr || is_complex(value.type)) continue;
      if (is_complex(loop_.values[value.operands[0]].type)) {
        load_part(take_register(time_), value.operands[0], value.node->op == ir::Op::kImag);
        continue;
      }
      std::vector<Register> operands;
      for (const int operand : value.operands) operands.push_back(fetch(operand));
      code_.compute(*value.node, take_register(time_), operands);
    }
    for (size_t i = 0; i < loop_.stores.size(); ++i, ++time_) {
      const VectorLoop::Value& value = loop_.values[loop_.stores[i].value];
      if (is_complex(value.type)) {
        const Register real = fetch(value.operands[0]);
        const Register imaginary = fetch(value.operands[1]);
        code_.store_complex(element(i), real, imaginary, is_partial);
      } else {
        const Register stored = fetch(loop_.stores[i].value);
        code_.store(element(i), stored, is_partial);
      }
    }
  }

  void load_part(Register to, int input, bool is_imaginary) {
    const int cursor = cursor_of_[input];
    if (!loop_.values[input].is_uniform)
      return code_.load_parts(to, element(cursor), is_imaginary, is_partial_);
    code_.broadcast(to, ptr[cursor_register(cursor) + (is_imaginary ? itemsize(to.type) : 0)]);
  }

  int next_use(int value) const {
    const auto next = std::ranges::lower_bound(uses_[value], time_);
    return next == uses_[value].end() ? INT32_MAX : *next;
  }

  Register take_register(int value) {
    const DType type = loop_.values[value].type;
    const bool is_mask = type == bool_;
    // For each register of that kind, the value in it.
    std::vector<int> holders(is_mask ? 8 : 32, -1);
    for (int i = 0; i < std::ssize(registers_); ++i) {
      if (registers_[i] >= 0 && (loop_.values[i].type == bool_) == is_mask)
        holders[registers_[i]] = i;
    }
    const auto first = holders.begin() + (is_mask ? VectorInstructions::kFirstMask
                                                  : VectorInstructions::kFirstVector);
    const auto chosen = std::ranges::max_element(
        first, holders.end(), {}, [&](int i) { return i < 0 ? INT32_MAX : next_use(i); });
    const auto number = static_cast<int>(chosen - holders.begin());
    if (const int old = *chosen; old >= 0) {
      if (loop_.values[old].node != nullptr && next_use(old) != INT32_MAX) {
        is_mask ? code_.kmovw(ptr[home(old)], Xbyak::Opmask(number))
                : code_.vmovups(ptr[home(old)], code_.vector({number, loop_.values[old].type}));
      }
      registers_[old] = -1;
    }
    registers_[value] = number;
    return {number, type};
  }

  Register fetch(int id) {
    const VectorLoop::Value& value = loop_.values[id];
    if (registers_[id] >= 0) return {registers_[id], value.type};
    const Register to = take_register(id);
    if (value.bits) {
      code_.broadcast(to, code_.constant(widened_bits(*value.bits, value.type)));
    } else if (value.node == nullptr && !value.is_uniform) {
      code_.load(to, element(cursor_of_[id]), is_partial_);
    } else if (value.is_uniform || value.type == bool_) {
      code_.broadcast(to, ptr[home(id)]);
    } else {
      code_.vmovups(code_.vector(to), ptr[home(id)]);
    }
    return to;
  }

  static uint64_t widened_bits(uint64_t bits, DType type) {
    if (type == bool_) return bits != 0 ? UINT16_MAX : 0;
    const int unused = 64 - 8 * itemsize(type);
    return is_signed_integer(type) ? static_cast<int64_t>(bits << unused) >> unused : bits;
  }

  VectorInstructions& code_;
  const VectorLoop& loop_;
  /// Those of the stores come first.
  std::vector<Cursor> cursors_;
  // For each value: when it is used, its cursor if it is an input, and its register or -1.
  std::vector<std::vector<int>> uses_;
  std::vector<int> cursor_of_;
  std::vector<int> registers_;
  int time_ = 0;
  bool is_partial_ = false;
};

}  // namespace

std::shared_ptr<const VectorCode> VectorCode::of(const std::vector<VectorLoop>& loops) {
  // More than the longest code for a value, twice over with its spills, and for a loop around it.
  constexpr size_t kMostBytes = 384;
  size_t most = 0;
  for (const VectorLoop& loop : loops)
    most += kMostBytes * (loop.values.size() + loop.stores.size() + 1);
  const auto made = std::make_shared<VectorCode>();
  const auto code = std::make_shared<VectorInstructions>(most);
  for (const VectorLoop& loop : loops) {
    code->align(32);
    made->loops_.push_back(code->getCurr<NativeLoop>());
    LoopPrinter(*code, loop).print();
  }
  code->print_constants();
  if (!code->setProtectModeRE(/*throwException=*/false)) return nullptr;
  made->memory_ = code;
  return made;
}

}  // namespace numweft::cpu
#endif
