#include "nn/linear.h"

#include "base/errors.h"
#include "nn/epilogue.h"
#include "numweft/manipulation.h"
#include "ops/matmul/matmul_names.h"
#include "ops/matmul/weight_operations.h"

namespace numweft::nn {

Layer::Layer(const Tensor& x, const Dims& weight_shape, DType common,
             const std::optional<Tensor>& bias, const LinearOptions& options)
    : inputs(2), attributes{x.shape(), common} {
  if (x.ndim() == 0 || weight_shape.size() != 2 || x.shape().back() != weight_shape[1]) {
    fail<ValueError>("linear: x of shape {} does not fit a weight of shape {}, which is [out, in]",
                     x.shape(), weight_shape);
  }
  attributes.precision = parse_precision("linear", options.precision);
  Dims& shape = attributes.shape;
  DType& result = attributes.out_dtype;
  shape.back() = weight_shape[0];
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
  inputs[0] = astype(x, dtype, {.copy = false});
  attributes.epilogue = layer_epilogue("linear", accumulator_dtype(dtype), options.activation,
                                       bias.has_value(), std::span(inputs).subspan(2));
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const LinearOptions& options) {
  auto [inputs, attributes] =
      Layer(x, weight.shape(), product_dtype("linear", x.dtype(), weight.dtype()), bias, options);
  const DType dtype = inputs[0].dtype();
  if (converts_as_it_loads(x, weight, dtype, attributes.out_dtype)) {
    inputs[1] = weight;
    return apply_weight_product("linear", inputs, attributes);
  }
  inputs[1] = astype(weight, dtype, {.copy = false}).mT();
  if (x.ndim() > 1) return apply_matmul("linear", inputs, attributes);
  inputs[0] = expand_dims(inputs[0], 0);
  attributes.shape.insert(0, 1);
  return squeeze(apply_matmul("linear", inputs, attributes), 0);
}

}  // namespace numweft::nn
