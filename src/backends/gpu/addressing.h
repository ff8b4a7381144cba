#pragma once

// How a kernel finds its elements. Each class here declares some parameters of a kernel, and its
// `pass` gives their arguments, so that parameters and arguments are easily kept in the same order.

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/gpu/gpu_backend.h"
#include "primitives/access.h"

namespace numweft::gpu {

using ir::KernelBuilder;
using ir::Value;
using ir::Values;

/// The widest access that a thread makes.
inline constexpr int kVectorBytes = 16;

/// int32 if every position in `shape` and every offset of an operand fits it, with room for a
/// thread to look past the end. Otherwise int64.
DType index_type_for(const Dims& shape, const Accesses& operands);

/// Turns a row-major position into coordinates. The first coordinate is not wrapped, so a position
/// past the end gives one that is out of range.
class Unravel {
 public:
  Unravel(KernelBuilder& builder, int rank, DType index_type);
  static void pass(Arguments& arguments, const Dims& shape, DType index_type);

  Values operator()(Value position) const;

 private:
  /// An int32 is divided by multiplying and shifting.
  struct Divisor {
    Value size;
    Value multiplier;
    Value shift;
  };
  std::vector<Divisor> divisors_;
};

/// What a kernel knows of an operand when it is compiled.
struct OperandForm {
  /// The layout of a chunk, the consecutive elements that a thread handles together: strided,
  /// contiguous, contiguous and aligned for a vector access, or broadcast.
  enum class Step : uint8_t { kStrided, kAdjacent, kAligned, kSame };

  Access::Kind kind;
  DType dtype;
  Step step;
  /// As in `Lookup`.
  int displaced_by = -1;
  /// As in `IndexRule`.
  bool has_rule = false;
  bool wraps = false;
  bool skips = false;

  /// For chunks of `width` elements along `dimension`.
  static OperandForm of(const Access& access, int dimension, int width);
  int code() const {
    return static_cast<int>(kind) | static_cast<int>(step) << 2 | static_cast<int>(dtype) << 4 |
           (displaced_by + 1) << 12 | int{has_rule} << 20 | int{wraps} << 21 | int{skips} << 22;
  }
};

using OperandForms = InlineVector<OperandForm, kMaxOperands>;

/// An operand inside a kernel.
class Operand {
 public:
  enum class Role : uint8_t { kInput, kOutput };

  Operand(KernelBuilder& builder, OperandForm form, Role role, int rank, int chunked_dimension,
          DType index_type);
  static void pass(Arguments& arguments, const Access& access);

  /// The offset in elements that `coordinates` give, for the dimensions from `first` on.
  Value offset(const Values& coordinates, int first = 0) const;
  /// The offset of a later element of the same chunk.
  Value further(Value offset, const ir::Term& elements) const;

  Value load(Value offset) const;
  Values load_chunk(Value offset, int width) const;
  /// Loads an int64 offset into another operand. With a rule, that is a checked index.
  Value load_displacement(Value offset) const;
  void store(Value offset, Value value) const { memory_.store(offset, value); }
  void store_chunk(Value offset, const Values& values) const;

  const OperandForm& form() const { return form_; }

 private:
  /// Where `width` elements at that offset are in `memory_`.
  Value position(Value offset, int width) const;

  OperandForm form_;
  int chunked_dimension_;
  ir::Memory memory_;
  /// The scalar, the index of the first element, or the offset of a lookup within its bounds.
  Value value_;
  /// How many elements lie within the bounds of a lookup.
  Value length_;
  Values strides_;
  /// For a rule: its axis, and the last bad index that this thread has met.
  Value axis_size_;
  Value axis_stride_;
  std::optional<ir::Variable> bad_index_;
};

/// Declares the parameters for a formula's inputs, and then for its outputs.
std::vector<Operand> declare_operands(KernelBuilder& builder, const OperandForms& forms, int inputs,
                                      int rank, int chunked_dimension, DType index_type);

/// Gives the offset of one point in any operand.
using OffsetIn = FunctionRef<Value(const Operand&)>;

// These load the input `i`. Unlike the methods of Operand, they follow a gather's displacements.
Value load_input(const std::vector<Operand>& operands, int i, OffsetIn offset_in);
Values load_input_chunk(const std::vector<Operand>& operands, int i, OffsetIn offset_in, int width);

/// The largest item size among the first `count` operands that are in memory, leaving out the
/// displacements of gathers. It is at least `least`.
int largest_itemsize(const Accesses& operands, int count, int least);

/// Element `lane` of each chunk.
Values lane_of(const std::vector<Values>& chunks, int lane);

}  // namespace numweft::gpu
