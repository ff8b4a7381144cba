#pragma once

// Double-double arithmetic (Dekker) in formulas. A number is the unevaluated sum of two floats,
// `high` and its rounding error `low`, which gives about twice the precision.

#include "ir/arithmetic.h"
#include "ir/fma_kinds.h"

namespace numweft::ir {

struct DoubleDouble {
  Value high;
  Value low;
  /// If false, arithmetic uses `high` alone, in plain precision. Computing a result both ways shows
  /// how much rounding affects it.
  bool is_precise = true;

  static DoubleDouble of(Value x, bool is_precise = true) { return {x, like(x, 0), is_precise}; }
  /// The constant `high + low`, in the type of `like_this`. `low` is the rounding error of the
  /// double `high`.
  static DoubleDouble constant(Value like_this, double high, double low) {
    const double held = like_this.type() == float64 ? high : static_cast<float>(high);
    return {like(like_this, held), like(like_this, high - held + low)};
  }

  DoubleDouble with(Value other_high, Value other_low) const {
    return {other_high, other_low, is_precise};
  }
  DoubleDouble with(const Term& x) const { return of(x.beside(high), is_precise); }
  /// Multiplies by `factor`, which must be a power of two for the result to be exact.
  DoubleDouble scaled(const Term& factor) const { return with(high * factor, low * factor); }
  DoubleDouble operator-() const { return with(-high, -low); }
};

inline DoubleDouble select(Value condition, const DoubleDouble& a, const DoubleDouble& b) {
  return a.with(select(condition, a.high, b.high), select(condition, a.low, b.low));
}

/// An optimisation barrier that returns `x`. Without it, a WebGPU compiler may simplify (a + b) - a
/// to b, and lose the rounding error.
inline Value rounded(Value x) { return x.type() == float64 ? x : select(isnan(x), NAN, x); }

/// Fast two-sum: the sum and its rounding error, given that |small| <= |large|.
inline DoubleDouble fast_two_sum(Value large, Value small) {
  const Value sum = rounded(large + small);
  return {sum, small - rounded(sum - large)};
}

inline DoubleDouble two_sum(Value a, Value b) {
  const Value sum = rounded(a + b);
  const Value share_of_b = rounded(sum - a);
  return {sum, rounded(a - rounded(sum - share_of_b)) + rounded(b - share_of_b)};
}

inline DoubleDouble two_product(Value a, Value b) {
  const Value product = rounded(a * b);
  if (a.type() == float64)
    return {product, a.builder->emit(Op::kFma, float64, {a, b, -product}, kProductError)};
  // WebGPU need not fuse an fma, so use Dekker's product: split each factor into halves, whose
  // products are exact.
  const auto upper = [](Value x) { return bitcast(bitcast(x, uint32) & 0xFFFFF000U, float32); };
  const Value a1 = upper(a);
  const Value b1 = upper(b);
  const Value a2 = rounded(a - a1);
  const Value b2 = rounded(b - b1);
  return {product, rounded(rounded(rounded(a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2};
}

inline DoubleDouble operator+(const DoubleDouble& a, const DoubleDouble& b) {
  if (!a.is_precise) return a.with(a.high + b.high);
  const DoubleDouble sum = two_sum(a.high, b.high);
  return two_sum(sum.high, sum.low + (a.low + b.low));
}
inline DoubleDouble operator-(const DoubleDouble& a, const DoubleDouble& b) { return a + -b; }

inline DoubleDouble operator*(const DoubleDouble& a, const DoubleDouble& b) {
  if (!a.is_precise) return a.with(a.high * b.high);
  const DoubleDouble product = two_product(a.high, b.high);
  return fast_two_sum(product.high, product.low + (a.high * b.low + a.low * b.high));
}

inline DoubleDouble operator/(const DoubleDouble& a, const DoubleDouble& b) {
  const Value first = a.high / b.high;
  if (!a.is_precise) return a.with(first);
  const DoubleDouble product = two_product(first, b.high);
  return fast_two_sum(
      first, (rounded(a.high - product.high) - product.low + a.low - first * b.low) / b.high);
}

}  // namespace numweft::ir
