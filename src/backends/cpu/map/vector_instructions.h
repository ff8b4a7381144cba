#pragma once

// The AVX-512 instructions for each node. A bool is a mask register, and any other value has a lane
// of 32 or 64 bits, so narrower ones are widened as they are loaded.

#include <xbyak/xbyak.h>

#include <map>

#include "base/function_ref.h"
#include "core/dtypes.h"
#include "ir/node.h"

namespace numweft::cpu {

class VectorInstructions : public Xbyak::CodeGenerator {
 public:
  /// A value in a register.
  struct Register {
    int number;
    DType type;
  };

  explicit VectorInstructions(size_t most_bytes)
      : CodeGenerator(most_bytes, Xbyak::DontSetProtectRWE) {}

  /// `result` is none of the operands.
  void compute(const ir::Node& node, Register result, const std::vector<Register>& operands);
  /// With `is_partial`, these touch only the lanes in `tail`.
  void load(Register to, const Xbyak::RegExp& from, bool is_partial);
  void store(const Xbyak::RegExp& to, Register from, bool is_partial);
  /// The real or the imaginary parts of complex numbers.
  void load_parts(Register to, const Xbyak::RegExp& from, bool is_imaginary, bool is_partial);
  void store_complex(const Xbyak::RegExp& to, Register real, Register imaginary, bool is_partial);
  /// Fills the lanes from a word of 32 bits, or of 64 for such a type. A bool is all ones or zero.
  void broadcast(Register to, const Xbyak::Address& word);
  /// A word among the constants, which `print_constants` puts after the code.
  Xbyak::Address constant(uint64_t bits) { return ptr[rip + constants_[bits]]; }
  void print_constants();

  Xbyak::Xmm vector(Register x) const { return vector(x.number, std::max(itemsize(x.type), 4)); }

  /// The registers from these on are free for values. Those below are this class's own.
  static constexpr int kFirstVector = 2;
  static constexpr int kFirstMask = 3;

  /// 16, or 8 if some value has 64 bits.
  int lanes = 16;
  const Xbyak::Opmask& tail = k1;

 private:
  Xbyak::Xmm vector(int number, int lane_bytes) const;
  /// A scratch register with that constant in each lane.
  Xbyak::Xmm filled(DType type, uint64_t bits);
  void compute_of_floats(const ir::Node& node, Register result, const std::vector<Register>& x);
  void compute_of_integers(ir::Op op, Register result, Register a, Register b);
  void cast(Register to, Register from);
  void narrow_to_bfloat16(Register to, Register from);

  /// Sets `to` to the lanes that `choose` names, among those of `first` and then `second`.
  void permute(Register to, Register first, Register second, FunctionRef<int(int)> choose);
  /// The mask for the first or the second vector of the complex numbers in `tail`.
  Xbyak::Opmask tail_of_parts(int half);

  std::map<uint64_t, Xbyak::Label> constants_;
  std::map<std::array<uint8_t, 16>, Xbyak::Label> permutations_;
};

}  // namespace numweft::cpu
