#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "numweft/tensor.h"

namespace numweft {

struct OutOptions {
  /// Receives the result, and is returned. It may overlap the inputs.
  std::optional<Tensor> out{};
};

// Elementwise functions broadcast and promote their operands, of which at least one is an array.
#define NUMWEFT_UNARY(name) NUMWEFT_API Tensor name(const Tensor& x, const OutOptions& options = {})
#define NUMWEFT_BINARY(name) \
  NUMWEFT_API Tensor name(const Operand& x1, const Operand& x2, const OutOptions& options = {})
#define NUMWEFT_TERNARY(name)                                                      \
  NUMWEFT_API Tensor name(const Operand& x1, const Operand& x2, const Operand& x3, \
                          const OutOptions& options = {})

NUMWEFT_BINARY(add);
NUMWEFT_BINARY(subtract);
NUMWEFT_BINARY(multiply);
NUMWEFT_BINARY(divide);
NUMWEFT_BINARY(maximum);
NUMWEFT_BINARY(minimum);
NUMWEFT_UNARY(negative);
NUMWEFT_UNARY(positive);
NUMWEFT_UNARY(abs);
NUMWEFT_UNARY(square);
NUMWEFT_TERNARY(fma);
NUMWEFT_TERNARY(add_mul);
NUMWEFT_BINARY(floor_divide);
NUMWEFT_BINARY(remainder);
NUMWEFT_BINARY(pow);
NUMWEFT_UNARY(reciprocal);
NUMWEFT_UNARY(sign);

NUMWEFT_UNARY(ceil);
NUMWEFT_UNARY(floor);
NUMWEFT_UNARY(round);
NUMWEFT_UNARY(trunc);
NUMWEFT_UNARY(signbit);
NUMWEFT_UNARY(isfinite);
NUMWEFT_UNARY(isinf);
NUMWEFT_UNARY(isnan);
NUMWEFT_UNARY(real);
NUMWEFT_UNARY(imag);
NUMWEFT_UNARY(conj);
NUMWEFT_UNARY(angle);
NUMWEFT_BINARY(copysign);
NUMWEFT_BINARY(nextafter);

NUMWEFT_UNARY(sqrt);
NUMWEFT_UNARY(rsqrt);
NUMWEFT_UNARY(cbrt);
NUMWEFT_UNARY(exp);
NUMWEFT_UNARY(exp2);
NUMWEFT_UNARY(expm1);
NUMWEFT_UNARY(log);
NUMWEFT_UNARY(log1p);
NUMWEFT_UNARY(log2);
NUMWEFT_UNARY(log10);
NUMWEFT_UNARY(sin);
NUMWEFT_UNARY(cos);
NUMWEFT_UNARY(tan);
NUMWEFT_UNARY(asin);
NUMWEFT_UNARY(acos);
NUMWEFT_UNARY(atan);
NUMWEFT_UNARY(sinh);
NUMWEFT_UNARY(cosh);
NUMWEFT_UNARY(tanh);
NUMWEFT_UNARY(asinh);
NUMWEFT_UNARY(acosh);
NUMWEFT_UNARY(atanh);
NUMWEFT_BINARY(atan2);
NUMWEFT_BINARY(hypot);
NUMWEFT_BINARY(logaddexp);

NUMWEFT_BINARY(bitwise_and);
NUMWEFT_BINARY(bitwise_or);
NUMWEFT_BINARY(bitwise_xor);
NUMWEFT_BINARY(bitwise_left_shift);
NUMWEFT_BINARY(bitwise_right_shift);
NUMWEFT_BINARY(logical_and);
NUMWEFT_BINARY(logical_or);
NUMWEFT_BINARY(logical_xor);
NUMWEFT_UNARY(bitwise_invert);
NUMWEFT_UNARY(logical_not);
/// `x2` where `x1` holds, and `x3` elsewhere.
NUMWEFT_TERNARY(where);

NUMWEFT_BINARY(equal);
NUMWEFT_BINARY(not_equal);
NUMWEFT_BINARY(less);
NUMWEFT_BINARY(less_equal);
NUMWEFT_BINARY(greater);
NUMWEFT_BINARY(greater_equal);

/// `x`, brought within the bounds that are given. NaN wins, and the dtype stays.
NUMWEFT_API Tensor clip(const Tensor& x, const std::optional<Operand>& min = {},
                        const std::optional<Operand>& max = {}, const OutOptions& options = {});

/// `value` where `mask` holds, and `x` elsewhere, with the dtype and the shape of `x`.
NUMWEFT_API Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

struct NanToNumOptions {
  double nan = 0;
  /// The replacements for the infinities. Unset, they are the dtype's largest and lowest finite
  /// values.
  std::optional<double> posinf{};
  std::optional<double> neginf{};
  std::optional<Tensor> out{};
};

NUMWEFT_API Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options = {});

struct CloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
  std::optional<Tensor> out{};
};

/// Whether |a - b| <= atol + rtol * |b|. An infinity is close to itself alone.
NUMWEFT_API Tensor isclose(const Operand& a, const Operand& b, const CloseOptions& options = {});
/// Waits for the device.
NUMWEFT_API bool allclose(const Operand& a, const Operand& b, const CloseOptions& options = {});

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Tensor operator<<(const Operand& a, const Operand& b) { return bitwise_left_shift(a, b); }
inline Tensor operator>>(const Operand& a, const Operand& b) { return bitwise_right_shift(a, b); }
inline Tensor operator~(const Tensor& x) { return bitwise_invert(x); }
inline Tensor operator-(const Tensor& x) { return negative(x); }
inline Tensor operator+(const Tensor& x) { return positive(x); }
inline Tensor operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }
inline Tensor operator==(const Operand& a, const Operand& b) { return equal(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }

// These write into the elements of `a`, so its views see the change.
inline Tensor operator+=(const Tensor& a, const Operand& b) { return add(a, b, {a}); }
inline Tensor operator-=(const Tensor& a, const Operand& b) { return subtract(a, b, {a}); }
inline Tensor operator*=(const Tensor& a, const Operand& b) { return multiply(a, b, {a}); }
inline Tensor operator/=(const Tensor& a, const Operand& b) { return divide(a, b, {a}); }

namespace detail {

/// What a language binding needs to offer an elementwise function.
struct ElementwiseFunction {
  std::string_view name;
  /// The namespace below numweft, or empty.
  std::string_view area;
  std::string_view doc;
  int arity;
  const void* record;

  /// `out` may be null.
  NUMWEFT_API Tensor operator()(std::span<const Operand> operands, const Tensor* out) const;
};

NUMWEFT_API std::span<const ElementwiseFunction> elementwise_functions();

}  // namespace detail

}  // namespace numweft
