#pragma once

#include "numweft/nn.h"
#include "ops/matmul/matmul_operation.h"

namespace numweft::nn {

/// A call of `linear`, checked, with everything but its weight in place.
struct Layer {
  /// `common` is the dtype that x and the weight promote to.
  Layer(const Tensor& x, const Dims& weight_shape, DType common, const std::optional<Tensor>& bias,
        const LinearOptions& options);

  /// x in the dtype that is multiplied, a place for the weight, and the epilogue's operands.
  Tensors inputs;
  MatmulAttributes attributes;
};

}  // namespace numweft::nn
