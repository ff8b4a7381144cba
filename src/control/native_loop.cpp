#include "control/native_loop.h"

#ifdef __x86_64__
#include <xbyak/xbyak.h>

#include <bit>
#include <deque>

#include "core/dtypes.h"

namespace numweft::control {
namespace {

using ir::Op;

/// Values stay at their addresses, and pass through rax, rcx and xmm0. rbx points at the machine's
/// registers, near which most addresses lie, and rbp counts down the jumps until the next pause.
class Printer : public Xbyak::CodeGenerator {
 public:
  explicit Printer(const std::vector<ScalarInstruction>& instructions)
      : CodeGenerator(kMostBytes * (instructions.size() + 1), Xbyak::DontSetProtectRWE),
        labels_(instructions.size()),
        exits_(instructions.size()) {
    const auto near =
        std::ranges::find(instructions, Opcode::kFunction, &ScalarInstruction::opcode);
    base_ = near != instructions.end() ? std::bit_cast<int64_t>(near->result) : 0;
    push(rbx);
    push(rbp);
    sub(rsp, 8);
    mov(rbx, base_);
    mov(ebp, kJumpsBetweenPauses);
    jmp(rdi);
    for (size_t i = 0; i < instructions.size(); ++i) {
      L(labels_[i]);
      starts.push_back(getCurr());
      print(instructions[i], exits_[i]);
    }
    Xbyak::Label leave;
    for (size_t i = 0; i < instructions.size(); ++i) {
      L(exits_[i]);
      mov(eax, i);
      jmp(leave, T_NEAR);
    }
    L(leave);
    add(rsp, 8);
    pop(rbp);
    pop(rbx);
    ret();
  }

  std::vector<const void*> starts;

 private:
  static constexpr size_t kMostBytes = 160;
  static constexpr int kJumpsBetweenPauses = 4096;

  /// A far address takes `rdx`.
  Xbyak::RegExp at(const std::byte* address) {
    const int64_t distance = std::bit_cast<int64_t>(address) - base_;
    if (distance == static_cast<int32_t>(distance)) return rbx + static_cast<size_t>(distance);
    mov(rdx, std::bit_cast<uint64_t>(address));
    return rdx;
  }

  static bool is_word(int size) { return size <= 8; }

  /// Loads an integer or a bool, extended to 64 bits.
  void load(const Xbyak::Reg64& to, const Xbyak::RegExp& from, int size, bool is_signed = false) {
    if (size == 8) return mov(to, qword[from]);
    if (size == 4) return is_signed ? movsxd(to, dword[from]) : mov(to.cvt32(), dword[from]);
    const Xbyak::Address small = size == 1 ? byte[from] : word[from];
    is_signed ? movsx(to, small) : movzx(to, small);
  }
  void store(const Xbyak::RegExp& to, int size) { mov(ptr[to], rax.changeBit(8 * size)); }

  void print(const ScalarInstruction& now, Xbyak::Label& exit) {
    switch (now.opcode) {
      case Opcode::kFunction:
        if (print_of_floats(now) || print_of_integers(now)) return;
        return print_call(now, 1);
      case Opcode::kBlock: return print_call(now, now.number);
      case Opcode::kMove4:
      case Opcode::kMove8:
      case Opcode::kMove:
      case Opcode::kLoad:
      case Opcode::kStore: return is_word(now.size) ? print_move(now) : jmp(exit, T_NEAR);
      case Opcode::kOffset: return print_offset(now, exit);
      case Opcode::kJumpUnless: cmp(byte[at(now.a)], 0); return je(labels_[now.target], T_NEAR);
      case Opcode::kJump:
        dec(ebp);
        jz(exit, T_NEAR);
        return jmp(labels_[now.target], T_NEAR);
      case Opcode::kNextTurn:
        dec(ebp);
        jz(exit, T_NEAR);
        mov(rax, qword[at(now.result)]);
        add(rax, static_cast<int>(now.number));
        store(at(now.result), 8);
        cmp(rax, qword[at(now.b)]);
        return jne(labels_[now.target], T_NEAR);
      default: return jmp(exit, T_NEAR);
    }
  }

  void print_call(const ScalarInstruction& now, int64_t count) {
    mov(rdi, std::bit_cast<uint64_t>(now.result));
    mov(rsi, std::bit_cast<uint64_t>(now.a));
    mov(rdx, std::bit_cast<uint64_t>(now.b));
    mov(rcx, std::bit_cast<uint64_t>(now.c));
    mov(r8, count);
    mov(rax, std::bit_cast<uint64_t>(now.function));
    call(rax);
  }

  void print_move(const ScalarInstruction& now) {
    const bool is_indexed = now.opcode == Opcode::kLoad || now.opcode == Opcode::kStore;
    if (is_indexed) mov(rcx, qword[at(now.b)]);
    const auto indexed_if = [&](Opcode opcode, const std::byte* address) {
      return now.opcode == opcode ? at(address) + rcx * now.size : at(address);
    };
    load(rax, indexed_if(Opcode::kLoad, now.a), now.size);
    store(indexed_if(Opcode::kStore, now.result), now.size);
  }

  void print_offset(const ScalarInstruction& now, Xbyak::Label& exit) {
    mov(rax, qword[at(now.a)]);
    mov(rsi, qword[at(now.b)]);
    if (now.size == 1) {
      lea(rcx, ptr[rax + rsi]);
      test(rax, rax);
      cmovs(rax, rcx);
    }
    cmp(rax, rsi);
    jae(exit, T_NEAR);
    if (now.number != 1) {
      mov(rcx, now.number);
      imul(rax, rcx);
    }
    add(rax, qword[at(now.c)]);
    store(at(now.result), 8);
  }

  bool print_of_floats(const ScalarInstruction& now) {
    if ((now.type != float32 && now.type != float64) || now.op < Op::kAdd || now.op > Op::kDivide)
      return false;
    const bool is_wide = now.type == float64;
    is_wide ? movsd(xmm0, qword[at(now.a)]) : movss(xmm0, dword[at(now.a)]);
    const Xbyak::Address b = ptr[at(now.b)];
    switch (now.op) {
      case Op::kAdd: is_wide ? addsd(xmm0, b) : addss(xmm0, b); break;
      case Op::kSubtract: is_wide ? subsd(xmm0, b) : subss(xmm0, b); break;
      case Op::kMultiply: is_wide ? mulsd(xmm0, b) : mulss(xmm0, b); break;
      default: is_wide ? divsd(xmm0, b) : divss(xmm0, b);
    }
    is_wide ? movsd(qword[at(now.result)], xmm0) : movss(dword[at(now.result)], xmm0);
    return true;
  }

  /// Those, and whatever only moves bits. Each is computed in 64 bits, and cut as it is stored.
  bool print_of_integers(const ScalarInstruction& now) {
    const int size = itemsize(now.type);
    const bool is_signed = is_signed_integer(now.type);
    const auto operand = [&](const Xbyak::Reg64& to, const std::byte* from) {
      load(to, at(from), size, is_signed);
      if (now.type != bool_) return;
      // In memory that another library shares, any byte but 0 is true.
      test(to, to);
      setne(to.cvt8());
    };
    if (now.op == Op::kSelect && is_word(size)) {
      operand(rax, now.b);
      operand(rcx, now.c);
      cmp(byte[at(now.a)], 0);
      cmovz(rax, rcx);
    } else if (is_floating(now.type) || is_floating(now.result_type) || now.op == Op::kDivide ||
               now.op == Op::kRemainder || now.op == Op::kMultiplyHigh) {
      return false;
    } else {
      operand(rax, now.a);
      operand(rcx, now.b);
      combine(now.op, is_signed);
      if (now.op == Op::kCast && now.result_type == bool_) {
        test(rax, rax);
        setne(al);
      }
    }
    store(at(now.result), itemsize(now.result_type));
    return true;
  }

  /// rax = rax `op` rcx. A cast leaves it as it is.
  void combine(Op op, bool is_signed) {
    if (op == Op::kMinimum || op == Op::kMaximum || op >= Op::kEqual) cmp(rax, rcx);
    switch (op) {
      case Op::kAdd: return add(rax, rcx);
      case Op::kSubtract: return sub(rax, rcx);
      case Op::kMultiply: return imul(rax, rcx);
      case Op::kAnd: return and_(rax, rcx);
      case Op::kOr: return or_(rax, rcx);
      case Op::kXor: return xor_(rax, rcx);
      case Op::kShiftLeft: return shl(rax, cl);
      case Op::kShiftRight: return is_signed ? sar(rax, cl) : shr(rax, cl);
      case Op::kMinimum: return is_signed ? cmovg(rax, rcx) : cmova(rax, rcx);
      case Op::kMaximum: return is_signed ? cmovl(rax, rcx) : cmovb(rax, rcx);
      case Op::kEqual: return sete(al);
      case Op::kNotEqual: return setne(al);
      case Op::kLess: return is_signed ? setl(al) : setb(al);
      case Op::kLessEqual: return is_signed ? setle(al) : setbe(al);
      default: return;
    }
  }

  /// For each instruction, its code, and the code that leaves it to the interpreter.
  std::deque<Xbyak::Label> labels_;
  std::deque<Xbyak::Label> exits_;
  int64_t base_ = 0;
};

}  // namespace

std::unique_ptr<NativeLoop> NativeLoop::of(const std::vector<ScalarInstruction>& instructions) {
  const auto code = std::make_shared<Printer>(instructions);
  if (!code->setProtectModeRE(/*throwException=*/false)) return nullptr;
  auto loop = std::make_unique<NativeLoop>();
  loop->enter_ = code->getCode<decltype(enter_)>();
  loop->starts_ = code->starts;
  loop->memory_ = code;
  return loop;
}

}  // namespace numweft::control
#else
std::unique_ptr<numweft::control::NativeLoop> numweft::control::NativeLoop::of(
    const std::vector<ScalarInstruction>& /*instructions*/) {
  return nullptr;
}
#endif
