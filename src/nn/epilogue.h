#pragma once

#include <span>
#include <string>

#include "ir/formula.h"
#include "numweft/tensor.h"

namespace numweft::nn {

/// activation(sum + bias) + residual. `operands` are the bias, if there is one, and then the
/// residual, if there is one. Null if there is nothing to do. `name` is a literal.
const ir::Formula* layer_epilogue(std::string_view name, DType accumulator,
                                  const std::string& activation_name, bool has_bias,
                                  std::span<const Tensor> operands);

}  // namespace numweft::nn
