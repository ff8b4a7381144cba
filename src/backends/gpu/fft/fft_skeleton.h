#pragma once

// What the FFT kernels share. A line that is too long for a group goes through memory in stages,
// each a pass of Stockham's with a large radix: it transforms the columns of the line's matrix. A
// group takes a tile of neighbouring columns, or of whole lines, each in one of its slots.

#include "backends/gpu/addressing.h"
#include "primitives/fft.h"

namespace numweft::gpu {

/// Its sums are multiply-adds by 1, which round alike. WebGPU guards a plain sum against
/// rearrangement, with two more instructions, and a transform is mostly sums. Its negations go
/// unguarded too, so that they fold into the next instruction.
struct Part : Value {
  Part(Value value = {}) : Value(value) {}

  friend Part operator+(Part a, Part b) { return ir::fma(b, 1, Value(a)); }
  friend Part operator-(Part a, Part b) { return ir::fma(b, -1, Value(a)); }
  friend Part operator-(Part a) {
    return a.builder->emit(ir::Op::kNegate, a.type(), {a}, ir::kEitherZero);
  }
};

using Number = stockham::Complex<Part>;

inline Number parts_of(Value z) { return {ir::real(z), ir::imag(z)}; }
inline Value joined(const Number& z) { return ir::complex(z.re, z.im); }
inline Number product(const Number& a, const Number& b) {
  return {ir::fma(a.re, b.re, -Part(a.im * b.im)), ir::fma(a.re, b.im, a.im * b.re)};
}

struct FftTile {
  /// Of each slot's transform.
  int length;
  /// A power of two, unless the slots hold whole lines.
  int slots;
};

/// What a stage's kernel is compiled for.
struct FftForm {
  FftKind kind;
  bool is_inverse;
  DType type;
  DType index_type;
  bool is_first;
  bool is_last;
  bool has_fine_roots;
  /// Whether two real numbers can be moved as one.
  bool has_aligned_pairs;
  /// Unset, the kernel takes any.
  std::optional<FftTile> tile;

  bool takes_whole_lines() const { return is_first && is_last; }
  bool tangles() const { return is_first && kind == FftKind::kToReal; }
  bool untangles() const { return is_last && kind == FftKind::kFromReal; }
  /// To untangle, the later half of the slots holds the mirror images of the earlier's columns.
  bool pairs_slots() const { return untangles() && !is_first; }
};

/// One launch, whose task is of some of the lines, between two of the stages.
struct FftStage {
  FftTask task;
  FftTile tile;
  /// The length of the transforms that the earlier stages have made.
  int64_t span;
  /// In the first stage's input and the last's output.
  int64_t first_line;
};

class FftSkeleton {
 public:
  FftSkeleton(KernelBuilder& builder, const FftForm& form);
  /// Gives the number of groups.
  static int64_t pass(Arguments& arguments, const FftForm& form, const FftStage& stage);

  // These, and the numbers of slots and of their elements, are int32.
  Value length() const { return length_; }
  Value slots() const { return slots_; }

  /// A number known at build time, added last, goes into the instruction that loads or stores.
  struct Element {
    Value slot;
    Value base;
    int offset = 0;

    Value position() const { return base + offset; }
  };

  Number load(const Element& element) const;
  /// What multiplies an element that a stage after the first has loaded.
  Number twiddle(Value slot, Value position) const;
  /// exp(-2 pi i k / length).
  Number root(Value k) const;

  /// Whether the slot has work. If not, it loads another's, and must not store.
  Value is_used(Value slot) const { return column_of(slot).is_used; }
  void store(const Element& element, const Number& z) const;

  /// The element that is untangled with one in the first half of the tile, or of a whole line.
  Element mirror_of(const Element& element) const;
  void store_untangled(const Element& element, const Number& own, const Number& mirror) const;

 private:
  struct Column {
    /// Among those of all lines.
    Value overall;
    Value line;
    Value in_line;
    Value is_used;
  };

  Column column_of(Value slot) const;
  Value index(Value small) const { return ir::cast(small, form_.index_type); }
  Value constant(int number) const { return builder_.constant(form_.index_type, number); }
  /// `offset` elements of a column further down.
  Value below(Value place, int offset, int scale = 1) const;
  /// Root k of the table.
  Number table_root(Value k) const;
  Number tangled(const Column& column, Value k) const;
  /// With the two parts swapped before and after, the forward transform is the inverse.
  Number oriented(const Number& z) const { return form_.is_inverse ? Number{z.im, z.re} : z; }

  KernelBuilder& builder_;
  FftForm form_;
  ir::Memory input_;
  ir::Memory roots_;
  ir::Memory output_;
  Value scale_;
  /// The lines, the columns of all lines, or the pairs of them.
  Value work_;
  Value step_bits_;
  Value fine_count_;
  Value length_;
  Value slots_;
  /// Of a line.
  Value columns_;
  Value span_;
  /// The place in the table of the root whose powers the twiddles are.
  Value twiddle_step_;
  Value n_;
};

/// One kernel for all tiles of up to `general_fft_capacity` elements.
ir::Kernel build_general_fft(const FftForm& form);
/// Two copies fit in the 32 KiB that every GPU's group can share.
constexpr int general_fft_capacity(DType type) { return (16 << 10) / itemsize(type); }

/// A kernel for the form's tile, whose numbers are in registers.
ir::Kernel build_unrolled_fft(const FftForm& form, int shared_bytes);

}  // namespace numweft::gpu
