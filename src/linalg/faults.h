#pragma once

// Errors that say which matrix of a stack is singular, indefinite or badly pivoted.

#include <string>

#include "numweft/tensor.h"

namespace numweft::linalg {

enum class Fault : uint8_t { kSingular, kIndefinite, kBadPivot };

/// Throws for the first matrix whose `signs` show the fault. `signs` holds either bool flags or
/// pivots, of which a zero means singular and a NaN indefinite. For use within a routine.
void refuse_faulty(std::string_view name, const Tensor& signs, Fault fault);
/// A copy of `x` that passes through the check of `refuse_faulty`. For use outside a routine.
Tensor unless_faulty(std::string_view name, const Tensor& x, const Tensor& signs, Fault fault);

/// "the matrix", or "matrix 2 of the stack of 5".
std::string describe_item(int64_t item, int64_t count);

}  // namespace numweft::linalg
