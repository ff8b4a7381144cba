#include "base/errors.h"
#include "nn/epilogue.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/matmul/matmul_operation.h"

namespace numweft::nn {

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  if (x.ndim() == 0 || weight.ndim() != 2 || x.shape().back() != weight.shape()[1]) {
    fail<ValueError>("linear: x of shape {} does not fit a weight of shape {}, which is [out, in]",
                     x.shape(), weight.shape());
  }
  Dims shape = x.shape();
  shape.back() = weight.shape()[0];
  const DType common = promote("linear", x.dtype(), weight.dtype());
  Tensors inputs(2);
  DType result = common;
  for (const auto& [role, operand] : {std::pair{"bias", &bias}, {"residual", &options.residual}}) {
    if (!*operand) continue;
    inputs.push_back(**operand);
    if (!broadcasts_to(inputs.back().shape(), shape)) {
      fail<ValueError>("linear: a {} of shape {} does not fit a result of shape {}", role,
                       inputs.back().shape(), shape);
    }
    result = promote("linear", result, inputs.back().dtype());
  }
  // Half-precision matrices already accumulate in float32, so a float32 bias does not require
  // widening them.
  const DType dtype = accumulator_dtype(result) == accumulator_dtype(common) ? common : result;
  inputs[0] = astype(x.ndim() == 1 ? expand_dims(x, 0) : x, dtype, {.copy = false});
  inputs[1] = astype(weight, dtype, {.copy = false}).mT();

  MatmulAttributes attributes{shape, result};
  if (x.ndim() == 1) attributes.shape.insert(0, 1);
  attributes.epilogue = layer_epilogue("linear", accumulator_dtype(dtype), options.activation,
                                       bias.has_value(), std::span(inputs).subspan(2));
  const Tensor y = apply_matmul("linear", inputs, attributes);
  return x.ndim() == 1 ? reshape(y, shape) : y;
}

}  // namespace numweft::nn
