#pragma once

// The arithmetic that the algorithms of linear algebra ask of a kernel, for real and complex
// numbers alike, and the stacks of matrices on which they work.

#include <limits>

#include "backends/gpu/team.h"

namespace numweft::gpu {

/// The static shared memory that a workgroup may have.
inline int shared_budget(const Hardware& hardware) {
  return std::min(hardware.shared_bytes, 48 << 10);
}

/// A [batch, rows, columns] array inside a kernel. Its coordinates may be narrower than its
/// offsets.
class MatrixOperand {
 public:
  MatrixOperand(KernelBuilder& builder, DType dtype, Operand::Role role, DType index_type)
      : index_type_(index_type),
        operand_(builder, {Access::Kind::kMemory, dtype, OperandForm::Step::kStrided}, role, 3, 2,
                 index_type) {}

  static void pass(Arguments& arguments, const Tensor& x) {
    Operand::pass(arguments, Access::of(x, x.shape()));
  }
  static DType index_type_of(const Tensor& x) {
    return index_type_for(x.shape(), {Access::of(x, x.shape())});
  }

  Value load(Value item, const ir::Term& row, const ir::Term& column = 0) const {
    return operand_.load(offset(item, row, column));
  }
  void store(Value item, const ir::Term& row, const ir::Term& column, Value value) const {
    operand_.store(offset(item, row, column), value);
  }

 private:
  Value offset(Value item, const ir::Term& row, const ir::Term& column) const {
    return operand_.offset({ir::cast(item, index_type_), ir::cast(row.beside(item), index_type_),
                            ir::cast(column.beside(item), index_type_)});
  }

  DType index_type_;
  Operand operand_;
};

class KernelArithmetic {
 public:
  explicit KernelArithmetic(DType dtype) : dtype_(dtype) {}

  static Value least(Value a, Value b) { return ir::minimum(a, b); }
  static Value choose(Value condition, Value a, Value b) { return ir::select(condition, a, b); }
  Value number(double value) { return builder_.constant(dtype_, value); }
  Value widen(Value x) const { return ir::cast(x, dtype_); }
  static Value real(Value x) { return ir::real(x); }
  static Value imag(Value x) { return ir::imag(x); }
  static Value abs(Value x) { return ir::abs(x); }
  static Value sqrt(Value x) { return ir::sqrt(x); }
  static Value times(Value a, Value b) { return a * b; }
  // These two take a real factor or divisor.
  static Value scaled(Value x, const ir::Term& factor) {
    return is_complex(x.type()) ? ir::complex(real(x) * factor, imag(x) * factor) : x * factor;
  }
  static Value over(Value x, Value divisor) {
    return is_complex(x.type()) ? ir::complex(real(x) / divisor, imag(x) / divisor) : x / divisor;
  }
  static Value conj(Value x) { return is_complex(x.type()) ? ir::complex(real(x), -imag(x)) : x; }
  static Value size(Value x) {
    return is_complex(x.type()) ? abs(real(x)) * 0.5 + abs(imag(x)) * 0.5 : abs(x);
  }
  static Value square(Value x) { return real(conj(x) * x); }
  Value nan() {
    return builder_.constant(real_dtype(dtype_), std::numeric_limits<double>::quiet_NaN());
  }
  double epsilon() const { return finfo(dtype_).eps; }
  double tiny() const { return finfo(dtype_).smallest_normal / epsilon(); }

 protected:
  /// The argmax of two (magnitude, position) pairs. A tie goes to the earlier position.
  static Values better(const Values& a, const Values& b) {
    return select_each((b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])), b, a);
  }

  /// The exponent field of a number, or of its larger part, in its place in the top 32 bits.
  static Value exponent_bits(Value x) {
    if (is_complex(x.type())) return ir::maximum(exponent_bits(real(x)), exponent_bits(imag(x)));
    return x.type() == float32 ? ir::bitcast(x, int32) & 0x7F800000
                               : ir::cast(ir::bitcast(x, int64) >> 32, int32) & 0x7FF00000;
  }

  struct PowerOfTwo {
    Value value;
    Value inverse;
  };
  /// The power of two with those bits, clamped so that it and its inverse are normal numbers.
  PowerOfTwo power_of_two(Value bits) const {
    const bool is_single = real_dtype(dtype_) == float32;
    const int least = is_single ? 1 << 23 : 1 << 20;
    const int twice_one = is_single ? 0x7F000000 : 0x7FE00000;
    const auto to_float = [&](Value top) {
      return is_single ? ir::bitcast(top, float32)
                       : ir::bitcast(ir::cast(top, int64) << 32, float64);
    };
    const Value clamped = ir::minimum(ir::maximum(bits, least), twice_one - least);
    return {to_float(clamped), to_float(twice_one - clamped)};
  }

  /// `x / divisor`, given the reciprocal. A step of Newton's method makes the product as accurate
  /// as a division, which is much slower.
  static Value quotient(Value x, Value divisor, Value reciprocal) {
    const Value rough = x * reciprocal;
    const Value refined = ir::fma(ir::fma(-rough, divisor, x), reciprocal, rough);
    return choose(ir::isfinite(rough) & (size(reciprocal) != 0), refined, rough);
  }

  /// Loads adjacent elements of shared memory, as vectors. `start` is a multiple of a vector.
  Values load_line(const ir::Memory& from, Value start, int count) const {
    const int vector = std::min(count, kVectorBytes / itemsize(dtype_));
    Values line;
    for (int c = 0; c < count; c += vector) {
      for (const Value value : from.load(start + c, vector)) line.push_back(value);
    }
    return line;
  }
  void store_line(const ir::Memory& to, Value start, const Values& line) const {
    const int vector = std::min(static_cast<int>(line.size()), kVectorBytes / itemsize(dtype_));
    for (int c = 0; c < std::ssize(line); c += vector)
      to.store(start + c, Values(line.begin() + c, line.begin() + c + vector));
  }

  Value integer() { return builder_.scalar(int32); }

  DType dtype_;
  KernelBuilder builder_;
};

}  // namespace numweft::gpu
