#pragma once

// How the operands of an elementwise function become the values that its formula takes.

#include "ir/formula.h"
#include "ops/elementwise/elementwise.h"

namespace numweft {

/// An elementwise function's formula, specialised for the dtypes of its operands.
struct Signature {
  enum class Method : uint8_t {
    /// The operands are cast to the result's compute dtype.
    kPlain,
    /// Integers meet floats in float64, and the result is rounded once.
    kWide,
    /// Like kWide, where the device lacks float64: each operand is a double-double of two float32.
    kPaired,
    /// An array is compared with a scalar's Neighbor. See mixed_numbers.h.
    kNeighbor,
  };

  ir::Formula formula;
  Method method;

  /// The formula's argument for `operands[index]`, which is a number.
  ElementBits number(std::string_view name, std::span<const Operand> operands, size_t index) const;
};

/// Finds or builds the signature for these operands. It refuses dtypes that the record does not
/// take.
const Signature& signature_of(const Elementwise& record, std::span<const Operand> operands);

}  // namespace numweft
