// Copies, fills and assignments, as other operations use them.

#pragma once

#include <string_view>
#include <utility>

#include "base/function_ref.h"
#include "core/apply.h"
#include "numweft/tensor.h"

namespace numweft {

/// The operation that copies an array to another device. Its attribute is the target's Backend*.
extern const Operation kTransfer;

Tensor filled(std::string_view name, const Dims& shape, const Scalar& value, DType dtype,
              Backend& backend, const Tensor* out = nullptr);

/// Calls `fill` with a contiguous array: `result` itself if that is contiguous, and otherwise a
/// buffer that is then copied to it. `compile` may place a result in any view.
void fill_contiguously(const Tensor& result, FunctionRef<void(const Tensor&)> fill);

/// `destination[...] = source`, with any cast but complex to real. Both are on one device.
void assign(std::string_view name, const Tensor& destination, const Operand& source);

/// `source` as an array that has the dtype and the device of `x`, and that broadcasts to `shape`.
Tensor as_values_for(std::string_view name, const Tensor& x, const Operand& source,
                     const Dims& shape);

/// Converts two operands, of which at least one is an array, to arrays of their common dtype.
std::pair<Tensor, Tensor> promote_operands(std::string_view name, const Operand& a,
                                           const Operand& b);

}  // namespace numweft
