#pragma once

// How a kernel finds its elements. Each class here declares some parameters of a kernel, and its
// `pass` gives their arguments, so that the two orders stand side by side.

#include <cstdint>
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

/// Turns a row-major position into coordinates. The first of them is not bounded.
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
  /// How the elements of a chunk lie, along the dimension that is cut into chunks.
  enum class Step : uint8_t { kStrided, kAdjacent, kAligned, kSame };

  Access::Kind kind;
  DType dtype;
  Step step;

  /// For chunks of `width` elements along `dimension`.
  static OperandForm of(const Access& access, int dimension, int width);
  int code() const {
    return static_cast<int>(kind) | static_cast<int>(step) << 2 | static_cast<int>(dtype) << 4;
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

  /// Of the coordinates of the dimensions from `first` on.
  Value offset(const Values& coordinates, int first = 0) const;
  /// The offset of a later element of the same chunk.
  Value further(Value offset, const ir::Term& elements) const;

  Value load(Value offset) const;
  Values load_chunk(Value offset, int width) const;
  void store(Value offset, Value value) const { memory_.store(offset, value); }
  void store_chunk(Value offset, const Values& values) const;

  const OperandForm& form() const { return form_; }

 private:
  OperandForm form_;
  int chunked_dimension_;
  ir::Memory memory_;
  /// The scalar, or the index of the first element.
  Value value_;
  Values strides_;
};

/// A formula's inputs and then its outputs.
std::vector<Operand> declare_operands(KernelBuilder& builder, const OperandForms& forms, int inputs,
                                      int rank, int chunked_dimension, DType index_type);

/// Element `lane` of each chunk.
Values lane_of(const std::vector<Values>& chunks, int lane);

}  // namespace numweft::gpu
