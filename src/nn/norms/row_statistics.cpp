// A first round of sums gives the moments about zero, which is all that most rows need. For the
// other rows, a second round recomputes them after scaling the row by a power of two and, for the
// variance, centring it on its mean.

#include "nn/norms/row_statistics.h"

#include <cmath>

#include "ir/usual_case.h"

namespace numweft::nn {
namespace {

using ir::select;
using ir::Value;

/// Whether this mean square, and the powers of it that derivatives take, are safe from overflow and
/// underflow.
Value is_moderate(Value square) {
  return (square > power_of_two(square, -40)) & (square < power_of_two(square, 40));
}

/// What to multiply a row by, given a mean square that may have overflowed or underflowed.
Value scale_for(Value square) {
  const auto two_to = [&](int exponent) { return power_of_two(square, exponent); };
  const Value down = select(square < two_to(120), two_to(-40), two_to(-88));
  const Value up = select(square > two_to(-120), two_to(40), two_to(88));
  return select(is_moderate(square), 1, select(square < 1, up, down));
}

/// The statistics of a row that has been multiplied by `scale`.
struct Centering {
  Value scale;
  Value mean;
  Value variance;
  Value centered;
  /// What takes `centered` to the standardised row.
  Value factor;
};

Centering centering_of(Value x, const Row& row) {
  // The factor keeps the sum from overflowing.
  const Value small_mean = row.mean(x * 0x1p-32);
  const Value mean = small_mean * 0x1p32;
  const Value square = row.mean(x * x);
  // Use mean(x²) - mean(x)² as the variance only if the subtraction cancels no more than about two
  // bits.
  const Value difference = square - mean * mean;
  const Value is_usual =
      ir::usually((mean * mean * 0.25 < difference) & is_moderate(difference + row.eps));
  const Value scale = select(is_usual, 1, scale_for(square + row.eps));
  const Value y = x * scale;

  // The corrected two-pass algorithm. The first mean has the rounding errors of its sum, and the
  // mean of the residuals corrects them, so that a constant row is centred exactly.
  const Value guess = small_mean * (scale * 0x1p32);
  const Value rest = y - guess;
  const Value correction = row.mean(rest);
  const Value spread = ir::maximum(row.mean(rest * rest) - correction * correction, 0);
  const Value center = select(is_usual, mean, guess + correction);
  const Value centered = y - ir::differentiated_as(center, row.mean(y));
  const Value variance =
      ir::differentiated_as(select(is_usual, difference, spread), row.mean(centered * centered));

  // A constant row has only eps under the root. Scaled down, that could underflow, so the scaling
  // is undone for such a row.
  const Value undo = select(is_usual, 1, select((spread == 0) & (scale < 1), 1 / scale, 1));
  const Value unit = scale * undo;
  return {scale, center, variance, centered,
          undo / ir::sqrt(variance * undo * undo + row.eps * unit * unit)};
}

}  // namespace

Value power_of_two(Value like_this, int exponent) {
  return ir::like(like_this, std::ldexp(1.0, exponent * (like_this.type() == float64 ? 8 : 1)));
}

Value scaled(Value x, const Row& row) {
  const Value square = row.mean(x * x);
  const Value is_usual = ir::usually(is_moderate(square + row.eps));
  const Value scale = select(is_usual, 1, scale_for(square + row.eps));
  // In the usual-case version of the formula `scale` is the constant 1, so the sum below merges
  // with the one above.
  const Value y = x * scale;
  return y * (1 / ir::sqrt(row.mean(y * y) + row.eps * scale * scale));
}

Value standardized(Value x, const Row& row) {
  const Centering found = centering_of(x, row);
  return found.centered * found.factor;
}

ir::Values row_moments(Value x, const Row& row) {
  const auto [scale, mean, variance, centered, factor] = centering_of(x, row);
  return {mean / scale, factor * scale, variance / scale / scale};
}

}  // namespace numweft::nn
