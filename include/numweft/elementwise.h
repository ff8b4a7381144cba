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

NUMWEFT_BINARY(equal);
NUMWEFT_BINARY(not_equal);
NUMWEFT_BINARY(less);
NUMWEFT_BINARY(less_equal);
NUMWEFT_BINARY(greater);
NUMWEFT_BINARY(greater_equal);

inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return divide(a, b); }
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
