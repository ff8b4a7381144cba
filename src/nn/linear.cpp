#include <algorithm>
#include <array>

#include "core/errors.h"
#include "core/memo_table.h"
#include "nn/activations.h"
#include "numweft/manipulation.h"
#include "numweft/nn.h"
#include "ops/matmul_operation.h"

namespace numweft::nn {
namespace {

struct Activation {
  std::string_view name;
  ir::Value (*formula)(ir::Value);
};

constexpr std::array<Activation, 7> kActivations{{{"", nullptr},
                                                  {"relu", formulas::relu},
                                                  {"gelu", formulas::gelu},
                                                  {"gelu_tanh", formulas::gelu_tanh},
                                                  {"silu", formulas::silu},
                                                  {"sigmoid", formulas::sigmoid},
                                                  {"tanh", ir::tanh}}};

const Activation& find_activation(const std::string& name, DType dtype) {
  const auto* found = std::ranges::find(kActivations, name, &Activation::name);
  if (found == kActivations.end()) {
    fail<ValueError>(
        "linear: unknown activation {}; the names are relu, gelu, gelu_tanh, silu, sigmoid and "
        "tanh",
        quote(name));
  }
  if (found->formula != nullptr && !is_real_float(dtype)) {
    fail<TypeError>("linear: the activation {} takes real floats, not {}", name, dtype);
  }
  return *found;
}

/// `operands` are the bias, if there is one, and then the residual, if there is one.
const ir::Formula& epilogue_for(DType accumulator, const Activation& activation, bool has_bias,
                                std::span<const Tensor> operands) {
  static MemoTable<ir::Formula> formulas;
  MemoKey key(accumulator, &activation, has_bias);
  for (const Tensor& operand : operands) key.add(operand.dtype());
  return formulas.get(key, [&] {
    std::vector<DType> inputs{accumulator};
    for (const Tensor& operand : operands) inputs.push_back(operand.dtype());
    return ir::make_formula("linear", inputs, [&](const ir::Values& x) {
      ir::Value y = has_bias ? x[0] + ir::cast(x[1], accumulator) : x[0];
      if (activation.formula != nullptr) y = activation.formula(y);
      const bool has_residual = x.size() > (has_bias ? 2 : 1);
      return ir::Values{has_residual ? y + ir::cast(x.back(), accumulator) : y};
    });
  });
}

}  // namespace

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
  // A float32 bias on half-precision matrices needs no wider product.
  const DType dtype = accumulator_dtype(result) == accumulator_dtype(common) ? common : result;
  inputs[0] = astype(x.ndim() == 1 ? expand_dims(x, 0) : x, dtype, {.copy = false});
  inputs[1] = astype(weight, dtype, {.copy = false}).mT();

  const Activation& activation = find_activation(options.activation, result);
  MatmulAttributes attributes{shape, result};
  if (x.ndim() == 1) attributes.shape.insert(0, 1);
  if (inputs.size() > 2 || activation.formula != nullptr) {
    attributes.epilogue = &epilogue_for(accumulator_dtype(dtype), activation, bias.has_value(),
                                        std::span(inputs).subspan(2));
  }
  const Tensor y = apply_matmul("linear", inputs, attributes);
  return x.ndim() == 1 ? reshape(y, shape) : y;
}

}  // namespace numweft::nn
