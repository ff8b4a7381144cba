#pragma once

// The formulas of activations, for their own kernels and for the epilogues of products.

#include <numbers>

#include "ir/arithmetic.h"

namespace numweft::nn::formulas {

using ir::Value;

inline Value relu(Value x) { return ir::maximum(x, 0); }
inline Value sigmoid(Value x) { return 1 / (ir::exp(-x) + 1); }

/// x times a gate from 0 to 1. Where the gate has closed, x may be infinite.
inline Value gated(Value x, Value gate) { return ir::select(gate == 0, -0.0, x * gate); }

// The bound keeps -infinity from being divided by infinity.
inline Value silu(Value x) { return ir::maximum(x, -1e30) / (ir::exp(-x) + 1); }

// erfc, not 1 + erf, which cancels below zero.
inline Value gelu(Value x) { return gated(x, 0.5 * ir::erfc(x * -(std::numbers::sqrt2 / 2))); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel either.
inline Value gelu_tanh(Value x) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gated(x, sigmoid(x * ir::fma(x * x, 0.044715 * kScale, kScale)));
}

}  // namespace numweft::nn::formulas
