#pragma once

// The formulas of activations, for their own kernels and for the epilogues of products.

#include <numbers>

#include "ir/arithmetic.h"
#include "nn/normal_cdf.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/formulas.h"

namespace numweft::nn::formulas {

using ir::Value;
using numweft::formulas::sigmoid;

inline Value relu(Value x) {
  return ir::differentiated_as(ir::maximum(x, 0), ir::select(x > 0, x, 0));
}

/// x times a gate between 0 and 1. Where the gate is 0 the result is zero, even if x is infinite.
inline Value gated(Value x, Value gate) { return ir::select(gate == 0, -0.0, x * gate); }

inline Value silu(Value x) {
  const ElementPartials slope = [](Value z) {
    // This is sigmoid(-z), from the exponential that the gate already has.
    const Value gate = sigmoid(z);
    const Value rest = ir::select(gate < 0.5, 1 - gate, ir::exp(-z) * gate);
    return gate + gated(z, gate * ir::differentiated_as(rest, sigmoid(-z)));
  };
  // The bound keeps -infinity from being divided by infinity.
  return slope.attach(ir::maximum(x, -1e30) / (ir::exp(-x) + 1), {x});
}

inline Value gelu(Value x) {
  const ElementPartials slope = [](Value z) {
    constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    return normal_cdf(z) + gated(z, ir::exp(z * z * -0.5) * kPeak);
  };
  return slope.attach(gated(x, normal_cdf(x)), {x});
}

// The tanh approximation of GELU. (1 + tanh(u)) / 2 is computed as sigmoid(2u), which avoids
// cancellation for negative u.
inline Value gelu_tanh(Value x) {
  static constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715 * kLinear;
  static constexpr auto kTwiceU = [](Value z) { return z * ir::fma(z * z, kCubic, kLinear); };
  const ElementPartials slope = [](Value z) {
    const Value gate = sigmoid(kTwiceU(z));
    return gate + gated(z * ir::fma(z * z, 3 * kCubic, kLinear), gate * (1 - gate));
  };
  return slope.attach(gated(x, sigmoid(kTwiceU(x))), {x});
}

}  // namespace numweft::nn::formulas
