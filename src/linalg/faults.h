#pragma once

// Refusing a matrix of a stack, by its number.

#include <string>

#include "numweft/tensor.h"

namespace numweft::linalg {

enum class Fault : uint8_t { kSingular, kIndefinite, kBadPivot };

/// Throws for the first matrix whose `signs` show the fault. They are bool, or else pivots: a zero
/// for a singular matrix, and NaN for an indefinite one. For use within a routine.
void refuse_faulty(std::string_view name, const Tensor& signs, Fault fault);
/// `x`, once that has been done.
Tensor unless_faulty(std::string_view name, const Tensor& x, const Tensor& signs, Fault fault);

/// "the matrix", or "matrix 2 of the stack of 5".
std::string describe_item(int64_t item, int64_t count);

}  // namespace numweft::linalg
