#pragma once

// How the operands of an elementwise function become the values that its formula takes.

#include "ir/formula.h"
#include "ops/elementwise/elementwise.h"

namespace numweft {

/// A record, for operands of particular dtypes.
struct Signature {
  enum class Method : uint8_t {
    /// In the dtype that arithmetic on the result happens in.
    kPlain,
    /// Integers meet floats in float64, and the result is rounded once.
    kWide,
    /// The same where the device lacks float64: each operand is the sum of two float32.
    kPaired,
    /// An array is compared with the neighbour of a number.
    kNeighbor,
  };

  ir::Formula formula;
  Method method;

  /// The formula's argument for `operands[index]`, which is a number.
  ElementBits number(std::string_view name, std::span<const Operand> operands, size_t index) const;
};

/// It refuses dtypes that the record does not take.
const Signature& signature_of(const Elementwise& record, std::span<const Operand> operands);

}  // namespace numweft
