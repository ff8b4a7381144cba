#pragma once

// What the FFT kernels share. A line that is too long for one workgroup goes through global memory
// in stages. Each stage is a Stockham pass with a large radix: it transforms the columns of the
// line, seen as a matrix. A workgroup takes a tile of adjacent columns, or of whole lines, each of
// which is called a slot.
//
// A real transform is a complex one of half the length. "Untangling" is its post-processing step,
// and "tangling" is the pre-processing step of its inverse.

#include "backends/gpu/addressing.h"
#include "primitives/fft.h"

namespace numweft::gpu {

/// A real or imaginary part, whose sums are written as multiply-adds by 1, which round the same.
/// The WGSL printer guards a plain sum against reassociation with two more instructions, and an FFT
/// is mostly sums. Negations are unguarded too, so that they fold into the next instruction.
struct Part : Value {
  Part(Value value = {}) : Value(value) {}

  /// Zeros that pad a line are constants, and take no arithmetic.
  bool is_zero() const { return node().op == ir::Op::kConstant && node().immediate == 0; }

  friend Part operator+(Part a, Part b) {
    return b.is_zero() ? a : a.is_zero() ? b : Part(ir::fma(b, 1, Value(a)));
  }
  friend Part operator-(Part a, Part b) {
    return b.is_zero() ? a : a.is_zero() ? -b : Part(ir::fma(b, -1, Value(a)));
  }
  friend Part operator-(Part a) {
    if (a.is_zero()) return a;
    return a.builder->emit(ir::Op::kNegate, a.type(), {a}, ir::kEitherZero);
  }
};

using Number = stockham::Complex<Part>;
using Numbers = std::vector<Number>;

inline Number parts_of(Value z) { return {ir::real(z), ir::imag(z)}; }
inline Value joined(const Number& z) { return ir::complex(z.re, z.im); }
inline Number product(const Number& a, const Number& b) {
  return {ir::fma(a.re, b.re, -Part(a.im * b.im)), ir::fma(a.re, b.im, a.im * b.re)};
}

// Unsigned division by a constant takes fewer instructions than signed.
inline Value quotient(Value x, int divisor) {
  return ir::bitcast(ir::bitcast(x, uint32) / divisor, int32);
}
inline Value remainder(Value x, int divisor) {
  return ir::bitcast(ir::bitcast(x, uint32) % divisor, int32);
}

struct FftTile {
  /// The length of each slot's transform.
  int length;
  /// The number of slots. It is a power of two, unless they hold whole lines.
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
  /// Whether this last stage also does a first one of radix 2, as it loads. Two workgroups then
  /// read each line, and give the even and the odd elements of its spectrum.
  bool folds;
  /// Whether the lines are the columns of matrices. The one stage then moves data like the first of
  /// several, and is not `is_last`.
  bool is_strided;
  /// Whether the stage reads real numbers: in pairs for kFromReal, and otherwise one for each
  /// element.
  bool reads_reals;
  bool has_input_factors;
  bool has_output_factors;
  bool cuts_output;
  /// The stage ends a forward transform, applies a filter, and is the first of the inverse too.
  bool has_filter;
  /// Whether the second half of each line is known to be padding, and to be cut off.
  bool reads_half;
  bool writes_half;
  bool has_fine_roots;
  /// Whether real data is aligned so that two numbers can be moved in one vector access.
  bool has_aligned_pairs;
  /// Unset for the general kernel, which takes the tile's size as arguments.
  std::optional<FftTile> tile;

  bool takes_whole_lines() const { return is_first && is_last; }
  bool tangles() const { return is_first && kind == FftKind::kToReal; }
  bool untangles() const { return is_last && kind == FftKind::kFromReal; }
  /// Untangling combines elements k and n - k, so the second half of the slots holds the columns
  /// that mirror those in the first.
  bool pairs_slots() const { return untangles() && !is_first && !folds; }
};

/// One launch: a single stage for a batch of lines. The task's input and output may be intermediate
/// buffers.
struct FftStage {
  FftTask task;
  FftTile tile;
  /// The length of the transforms that the earlier stages have made.
  int64_t span;
  /// Where the batch starts in the first stage's input and the last stage's output.
  int64_t first_line;
  bool folds = false;
};

class FftSkeleton {
 public:
  FftSkeleton(KernelBuilder& builder, const FftForm& form);
  /// Appends the launch's arguments, and returns the number of workgroups.
  static int64_t pass(Arguments& arguments, const FftForm& form, const FftStage& stage);

  // The tile's sizes. Like all indices within a tile, they are int32.
  Value length() const { return length_; }
  Value slots() const { return slots_; }

  /// An element of a tile. The constant `offset` is kept apart and added last, so that it folds
  /// into the immediate offset of a load or store.
  struct Element {
    Value slot;
    Value base;
    int offset = 0;

    Value position() const { return base + offset; }
  };

  Number load(const Element& element) const;
  /// The twiddle factor for an element that a stage after the first has loaded.
  Number twiddle(Value slot, Value position) const;
  /// exp(-2 pi i k / length).
  Number root(Value k) const;

  /// The filter's value for an element of the spectrum.
  Number filter(const Element& element) const;

  /// Whether the slot is in range. If not, it loads the last valid slot's data, and must not store.
  Value is_used(Value slot) const { return column_of(slot).is_used; }
  void store(const Element& element, const Number& z) const;

  /// The element that is untangled with one in the first half of the tile, or of a whole line.
  Element mirror_of(const Element& element) const;
  void store_untangled(const Element& element, const Number& own, const Number& mirror) const;

 private:
  struct Column {
    /// The column's index among the columns of all lines.
    Value overall;
    Value line;
    Value in_line;
    Value is_used;
  };

  Column column_of(Value slot) const;
  bool is_in_second_half(const Element& element) const {
    return form_.tile && 2 * element.offset >= form_.tile->length;
  }
  Value index(Value small) const { return ir::cast(small, form_.index_type); }
  Value constant(int number) const { return builder_.constant(form_.index_type, number); }
  /// The index that is `offset` rows below `place` in the line's matrix, times `scale`.
  Value below(Value place, int offset, int scale = 1) const;
  /// Root k of the table.
  Number table_root(Value k) const;
  /// The input's complex number whose index, times the argument, `scaled_place` gives.
  Number input_at(FunctionRef<Value(int)> scaled_place) const;
  Number tangled(const Column& column, Value k) const;
  /// Swapping real and imaginary parts before and after a forward transform gives the inverse.
  Number oriented(const Number& z) const { return form_.is_inverse ? Number{z.im, z.re} : z; }

  KernelBuilder& builder_;
  FftForm form_;
  ir::Memory input_;
  ir::Memory roots_;
  ir::Memory output_;
  Value scale_;
  /// How many items the launch covers: lines, columns of all lines, or pairs of columns.
  Value work_;
  Value step_bits_;
  Value fine_count_;
  Value length_;
  Value slots_;
  /// The number of columns in a line's matrix.
  Value columns_;
  Value span_;
  /// The table index of the root of unity whose powers are the twiddle factors.
  Value twiddle_step_;
  Value n_;
  ir::Memory input_factors_;
  ir::Memory output_factors_;
  ir::Memory filter_;
  // The lengths of the input's and the output's lines, where those may differ from `n_`.
  Value input_length_;
  Value output_length_;
};

/// One kernel for all tiles of up to `general_fft_capacity` elements.
ir::Kernel build_general_fft(const FftForm& form);
/// Two copies of such a tile fit in the 32 KiB of shared memory that every GPU has.
constexpr int general_fft_capacity(DType type) { return (16 << 10) / itemsize(type); }

/// The prime factors of `length`, from the largest down.
std::vector<int> prime_factors(int64_t length);

/// A kernel for the form's tile, whose numbers are in registers. Only this one takes a filter, or a
/// prime factor that is not a radix. For the latter, the whole tile must fit in shared memory.
ir::Kernel build_unrolled_fft(const FftForm& form, int shared_bytes);
/// The table that is that kernel's last argument. It has the twiddle factors of each pass in the
/// order of the threads, since gathering them from the task's roots takes more of the cache's time
/// than the data does.
std::vector<std::complex<double>> pass_twiddles(const FftForm& form);

}  // namespace numweft::gpu
