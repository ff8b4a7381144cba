#pragma once

#include <span>
#include <string>

#include "ir/formula.h"
#include "numweft/tensor.h"

namespace numweft::nn {

/// The epilogue formula activation(sum + bias) + residual, or null if there is nothing to do.
/// `operands` are the bias, if there is one, and then the residual, if there is one. `name` must be
/// a string literal, because its address is part of the cache key.
const ir::Formula* layer_epilogue(std::string_view name, DType accumulator,
                                  const std::string& activation_name, bool has_bias,
                                  std::span<const Tensor> operands);

}  // namespace numweft::nn
