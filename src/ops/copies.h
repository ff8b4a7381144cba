#pragma once

#include <string_view>
#include <utility>

#include "base/function_ref.h"
#include "core/apply.h"
#include "numweft/tensor.h"

namespace numweft {

/// A copy on the device whose Backend* is the attribute.
extern const Operation kTransfer;

Tensor filled(std::string_view name, const Dims& shape, const Scalar& value, DType dtype,
              Backend& backend, const Tensor* out = nullptr);

/// Has `fill` write a contiguous array, and copies that to `result` unless it is one. A result that
/// `compile` has placed may be any view.
void fill_contiguously(const Tensor& result, FunctionRef<void(const Tensor&)> fill);

/// `destination[...] = source`, with any cast but complex to real. Both are on one device.
void assign(std::string_view name, const Tensor& destination, const Operand& source);

/// `source` as an array that has the dtype and the device of `x`, and that broadcasts to `shape`.
Tensor as_values_for(std::string_view name, const Tensor& x, const Operand& source,
                     const Dims& shape);

/// Two operands, of which one is an array, as arrays of their common dtype.
std::pair<Tensor, Tensor> promote_operands(std::string_view name, const Operand& a,
                                           const Operand& b);

}  // namespace numweft
