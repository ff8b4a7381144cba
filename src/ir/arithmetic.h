#pragma once

// What formulas are written with. The operands of one operation have one type, which is not a
// narrow float; a literal takes the type of the value beside it. Complex arithmetic is lowered to
// its parts here, so no printer or evaluator knows it.

#include <concepts>

#include "core/dtypes.h"
#include "ir/builder.h"

namespace numweft::ir {

/// A value or a literal.
class Term {
 public:
  Term(Value value) : value_(value) {}
  template <std::convertible_to<Scalar> T>
  Term(T literal) : literal_(literal) {}

  /// Returns this term as a value. A literal becomes a constant of the type of `other`, which must
  /// then be a value.
  Value beside(const Term& other) const;

 private:
  Value value_;
  Scalar literal_ = 0;
};

Value operator+(const Term& a, const Term& b);
Value operator-(const Term& a, const Term& b);
Value operator*(const Term& a, const Term& b);
Value operator/(const Term& a, const Term& b);
Value operator%(const Term& a, const Term& b);
Value operator-(Value x);

Value operator&(const Term& a, const Term& b);
Value operator|(const Term& a, const Term& b);
Value operator^(const Term& a, const Term& b);
Value operator<<(const Term& a, const Term& b);
Value operator>>(const Term& a, const Term& b);
Value operator!(Value condition);

Value operator==(const Term& a, const Term& b);
Value operator!=(const Term& a, const Term& b);
Value operator<(const Term& a, const Term& b);
Value operator<=(const Term& a, const Term& b);
inline Value operator>(const Term& a, const Term& b) { return b < a; }
inline Value operator>=(const Term& a, const Term& b) { return b <= a; }

/// Both sides are computed. It takes narrow floats too.
Value select(Value condition, const Term& if_true, const Term& if_false);
Value minimum(const Term& a, const Term& b);
Value maximum(const Term& a, const Term& b);
/// a * b + c. Floats are rounded once.
Value fma(Value a, const Term& b, const Term& c);
Value multiply_high(const Term& a, const Term& b);
Value abs(Value x);
Value isnan(Value x);
// These take any dtype but a narrow float. A complex value is infinite if either part is.
Value isinf(Value x);
Value isfinite(Value x);
// These take real floats.
Value signbit(Value x);
Value copysign(const Term& magnitude, Value sign);

Value apply_fold(Fold fold, Value a, Value b);

Value complex(Value real, Value imag);
Value real(Value z);
Value imag(Value z);

/// From any dtype to any other, as `astype` documents. A complex value gives its real part.
Value cast(Value x, DType type);
Value bitcast(Value x, DType type);

/// An unsigned integer of 32 or 64 bits that sorts as the real `x` does, with NaN as the largest
/// and the two zeros equal. Only as many of its low bits as `x` has are used.
Value sort_key(Value x, bool descending);

/// A constant of the type of `x`.
inline Value like(Value x, const Scalar& value) { return x.builder->constant(x.type(), value); }

// Reductions along a row, of real floats, for formulas over rows. The maximum propagates NaN.
inline Value row_sum(Value x) { return x.builder->emit(Op::kRowSum, x.type(), {x}); }
inline Value row_max(Value x) { return x.builder->emit(Op::kRowMax, x.type(), {x}); }
/// Promises that `x` is the same all along a row, so that what follows from it is computed once.
inline Value uniform(Value x) { return x.builder->emit(Op::kUniform, x.type(), {x}); }

/// The derivatives of a function with respect to each operand. One that is left empty is zero. For
/// complex operands they are the complex derivatives.
using Partials = Values (*)(const Values& operands);

/// A placeholder for a partial derivative that has no formula. Asking for that derivative is an
/// error.
inline Value unknown_partial(Value operand) { return {operand.builder, -1}; }

/// Gives `value` a custom derivative: it is differentiated by `partials`, and not by the way it was
/// computed.
Value with_derivative(Value value, const Values& operands, Partials partials);
/// Gives `value` the derivative of `twin`.
Value differentiated_as(Value value, Value twin);
/// Stops the gradient at `value`. Use it where the derivative is zero, or cancels in what follows.
Value held_constant(Value value);

Value call(Function function, const Values& args);

// The named functions take real floats.
#define NUMWEFT_UNARY_CALL(name, ...) \
  inline Value name(Value x) { return call(Function::name, {x}); }
#define NUMWEFT_BINARY_CALL(name, ...) \
  inline Value name(Value x, Value y) { return call(Function::name, {x, y}); }
NUMWEFT_EXACT_FUNCTIONS(NUMWEFT_UNARY_CALL)
NUMWEFT_UNARY_FUNCTIONS(NUMWEFT_UNARY_CALL)
NUMWEFT_BINARY_FUNCTIONS(NUMWEFT_BINARY_CALL)
#undef NUMWEFT_UNARY_CALL
#undef NUMWEFT_BINARY_CALL

}  // namespace numweft::ir
