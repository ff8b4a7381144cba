#pragma once

// The formulas of the norms, which hold for rows of any magnitude and any distance from zero.

#include "ir/arithmetic.h"

namespace numweft::nn {

/// What a formula knows of its row.
struct Row {
  ir::Value length;
  ir::Value eps;

  ir::Value mean(ir::Value x) const { return ir::row_sum(x) / length; }
};

/// 2^exponent for float32. For float64, whose exponents reach 8 times as far, it is 2^(8 *
/// exponent).
ir::Value power_of_two(ir::Value like_this, int exponent);

/// x / sqrt(mean(x²) + eps).
ir::Value scaled(ir::Value x, const Row& row);
/// (x - mean) / sqrt(variance + eps).
ir::Value standardized(ir::Value x, const Row& row);
/// The mean, 1 / sqrt(variance + eps), and the variance. They cannot be differentiated.
ir::Values row_moments(ir::Value x, const Row& row);

}  // namespace numweft::nn
