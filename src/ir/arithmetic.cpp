#include "ir/arithmetic.h"

namespace numweft::ir {
namespace {

struct Pair {
  Value x;
  Value y;
  DType type;

  Pair(const Term& a, const Term& b) : x(a.beside(b)), y(b.beside(a)), type(x.type()) {
    require(type == y.type(), "operands have one type");
  }

  Value emit(Op op, DType result) const {
    require(!is_narrow_float(type) && !is_complex(type), "arithmetic takes real compute types");
    return x.builder->emit(op, result, {x, y});
  }
  Value emit(Op op) const { return emit(op, type); }
  Value emit_integer(Op op) const {
    require(!is_floating(type), "bit operations take integers");
    return emit(op);
  }
};

/// Smith's method: dividing by the larger part first keeps the squares from overflowing.
Value divide_complex(Value x, Value y) {
  const Value real_is_larger = abs(real(y)) >= abs(imag(y));
  const Value large = select(real_is_larger, real(y), imag(y));
  const Value small = select(real_is_larger, imag(y), real(y));
  const Value ratio = select(large == 0, 0, small / large);
  const Value scale = large + small * ratio;
  const Value a = real(x);
  const Value b = imag(x);
  return complex(select(real_is_larger, a + b * ratio, a * ratio + b) / scale,
                 select(real_is_larger, b - a * ratio, b * ratio - a) / scale);
}

}  // namespace

Value Term::beside(const Term& other) const {
  if (value_.builder != nullptr) return value_;
  require(other.value_.builder != nullptr, "a literal stands beside a value");
  return like(other.value_, literal_);
}

Value operator+(const Term& a, const Term& b) {
  const Pair p(a, b);
  if (is_complex(p.type)) return complex(real(p.x) + real(p.y), imag(p.x) + imag(p.y));
  return p.emit(p.type == bool_ ? Op::kOr : Op::kAdd);
}

Value operator-(const Term& a, const Term& b) {
  const Pair p(a, b);
  if (is_complex(p.type)) return complex(real(p.x) - real(p.y), imag(p.x) - imag(p.y));
  return p.emit(Op::kSubtract);
}

Value operator*(const Term& a, const Term& b) {
  const Pair p(a, b);
  if (is_complex(p.type)) {
    return complex(real(p.x) * real(p.y) - imag(p.x) * imag(p.y),
                   real(p.x) * imag(p.y) + imag(p.x) * real(p.y));
  }
  return p.emit(p.type == bool_ ? Op::kAnd : Op::kMultiply);
}

Value operator/(const Term& a, const Term& b) {
  const Pair p(a, b);
  if (!is_complex(p.type)) return p.emit(Op::kDivide);
  return with_derivative(divide_complex(p.x, p.y), {p.x, p.y},
                         [](const Values& x) { return Values{1 / x[1], -(x[0] / x[1]) / x[1]}; });
}

Value operator-(Value x) {
  if (is_complex(x.type())) return complex(-real(x), -imag(x));
  return is_integer(x.type()) ? 0 - x : x.builder->emit(Op::kNegate, x.type(), {x});
}

Value operator%(const Term& a, const Term& b) { return Pair(a, b).emit_integer(Op::kRemainder); }
Value operator&(const Term& a, const Term& b) { return Pair(a, b).emit_integer(Op::kAnd); }
Value operator|(const Term& a, const Term& b) { return Pair(a, b).emit_integer(Op::kOr); }
Value operator^(const Term& a, const Term& b) { return Pair(a, b).emit_integer(Op::kXor); }
Value operator<<(const Term& a, const Term& b) { return Pair(a, b).emit_integer(Op::kShiftLeft); }
Value operator>>(const Term& a, const Term& b) { return Pair(a, b).emit_integer(Op::kShiftRight); }
Value operator!(Value condition) { return condition ^ true; }

Value operator==(const Term& a, const Term& b) {
  const Pair p(a, b);
  if (is_complex(p.type)) return (real(p.x) == real(p.y)) & (imag(p.x) == imag(p.y));
  return p.emit(Op::kEqual, bool_);
}

Value operator!=(const Term& a, const Term& b) {
  const Pair p(a, b);
  return is_complex(p.type) ? !(p.x == p.y) : p.emit(Op::kNotEqual, bool_);
}

Value operator<(const Term& a, const Term& b) { return Pair(a, b).emit(Op::kLess, bool_); }
Value operator<=(const Term& a, const Term& b) { return Pair(a, b).emit(Op::kLessEqual, bool_); }

Value select(Value condition, const Term& if_true, const Term& if_false) {
  require(condition.type() == bool_, "a condition is a bool");
  const Pair p(if_true, if_false);
  if (is_complex(p.type)) {
    return complex(select(condition, real(p.x), real(p.y)),
                   select(condition, imag(p.x), imag(p.y)));
  }
  return condition.builder->emit(Op::kSelect, p.type, {condition, p.x, p.y});
}

Value minimum(const Term& a, const Term& b) { return Pair(a, b).emit(Op::kMinimum); }
Value maximum(const Term& a, const Term& b) { return Pair(a, b).emit(Op::kMaximum); }

Value multiply_high(const Term& a, const Term& b) {
  const Pair p(a, b);
  require(p.type == uint32, "multiply_high takes uint32");
  return p.emit(Op::kMultiplyHigh);
}

Value fma(Value a, const Term& b, const Term& c) {
  const Value factor = Pair(a, b).y;
  const Value addend = Pair(a, c).y;
  if (is_complex(a.type())) {
    return complex(fma(-imag(a), imag(factor), fma(real(a), real(factor), real(addend))),
                   fma(imag(a), real(factor), fma(real(a), imag(factor), imag(addend))));
  }
  if (a.type() != float32 && a.type() != float64) return a * factor + addend;
  return a.builder->emit(Op::kFma, a.type(), {a, factor, addend});
}

Value apply_fold(Fold fold, Value a, Value b) {
  if (fold == Fold::kSum || fold == Fold::kProduct) return fold == Fold::kSum ? a + b : a * b;
  return fold == Fold::kMaximum ? maximum(a, b) : minimum(a, b);
}

Value abs(Value x) {
  if (is_complex(x.type())) return hypot(real(x), imag(x));
  if (is_real_float(x.type())) return fabs(x);
  return is_signed_integer(x.type()) ? maximum(x, -x) : x;
}

// WGSL compilers would fold this comparison away, so its printer tests the bits.
Value isnan(Value x) { return x != Value(x); }

Value isinf(Value x) {
  if (is_complex(x.type())) return isinf(real(x)) | isinf(imag(x));
  return is_floating(x.type()) ? abs(x) == highest_of(x.type()) : x.builder->constant(bool_, false);
}

Value isfinite(Value x) {
  if (is_complex(x.type())) return isfinite(real(x)) & isfinite(imag(x));
  return is_floating(x.type()) ? abs(x) < highest_of(x.type()) : x.builder->constant(bool_, true);
}

Value signbit(Value x) { return bitcast(x, signed_of_size(itemsize(x.type()))) < 0; }

Value copysign(const Term& magnitude, Value sign) {
  const DType bits = unsigned_of_size(itemsize(sign.type()));
  const uint64_t sign_bit = uint64_t{1} << (bit_width(bits) - 1);
  const Value size = abs(magnitude.beside(sign));
  return differentiated_as(
      bitcast(bitcast(size, bits) | (bitcast(sign, bits) & sign_bit), sign.type()),
      select(signbit(sign), -size, size));
}

Value complex(Value real, Value imag) {
  return real.builder->emit(Op::kComplex, complex_dtype(Pair(real, imag).type), {real, imag});
}

Value real(Value z) {
  return is_complex(z.type()) ? z.builder->emit(Op::kReal, real_dtype(z.type()), {z}) : z;
}

Value imag(Value z) {
  return is_complex(z.type()) ? z.builder->emit(Op::kImag, real_dtype(z.type()), {z}) : like(z, 0);
}

Value with_derivative(Value value, const Values& operands, Partials partials) {
  if (!is_floating(value.type())) return value;
  Values args{value};
  args.insert(args.end(), operands.begin(), operands.end());
  return value.builder->emit(Op::kCustomDerivative, value.type(), args,
                             reinterpret_cast<uintptr_t>(partials));
}

Value differentiated_as(Value value, Value twin) { return with_derivative(value, {twin}, nullptr); }

Value held_constant(Value value) { return with_derivative(value, {}, nullptr); }

Value call(Function function, const Values& args) {
  const DType type = Pair(args.front(), args.back()).type;
  require(type == float32 || type == float64, "named functions take float32 or float64");
  return args[0].builder->emit(Op::kFunction, type, args, static_cast<uint64_t>(function));
}

}  // namespace numweft::ir
