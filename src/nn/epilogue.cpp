#include "nn/epilogue.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/memo_table.h"
#include "nn/activations.h"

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

const Activation& find_activation(std::string_view layer, const std::string& name, DType dtype) {
  const auto* found = std::ranges::find(kActivations, name, &Activation::name);
  if (found == kActivations.end()) {
    fail<ValueError>(
        "{}: unknown activation {}; the names are relu, gelu, gelu_tanh, silu, sigmoid and "
        "tanh",
        layer, quote(name));
  }
  if (found->formula != nullptr && !is_real_float(dtype)) {
    fail<TypeError>("{}: the activation {} takes real floats, not {}", layer, name, dtype);
  }
  return *found;
}

}  // namespace

const ir::Formula* layer_epilogue(std::string_view name, DType accumulator,
                                  const std::string& activation_name, bool has_bias,
                                  std::span<const Tensor> operands) {
  const Activation& activation = find_activation(name, activation_name, accumulator);
  if (activation.formula == nullptr && operands.empty()) return nullptr;
  static MemoTable<ir::Formula> formulas;
  MemoKey key(name.data(), accumulator, &activation, has_bias);
  for (const Tensor& operand : operands) key.add(operand.dtype());
  return &formulas.get(key, [&] {
    std::vector<DType> inputs{accumulator};
    for (const Tensor& operand : operands) inputs.push_back(operand.dtype());
    return ir::make_formula(name, inputs, [&](const ir::Values& x) {
      ir::Value y = has_bias ? x[0] + ir::cast(x[1], accumulator) : x[0];
      if (activation.formula != nullptr) y = activation.formula(y);
      const bool has_residual = x.size() > (has_bias ? 2 : 1);
      return ir::Values{has_residual ? y + ir::cast(x.back(), accumulator) : y};
    });
  });
}

}  // namespace numweft::nn
