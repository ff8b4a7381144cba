#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/map/loops.h"
#include "core/dtypes.h"
#include "core/strided_copy.h"
#include "ir/builder.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/map/arithmetic_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/map/loop_shapes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace numweft::cpu::HWY_NAMESPACE {
namespace {

using ir::Op;

/// Small unsigned types would be promoted to int, whose overflow is undefined.
template <class T>
using Widened = std::conditional_t<(sizeof(T) < sizeof(unsigned)), unsigned, T>;

template <Op kOp>
struct Binary {
  template <class T>
  auto operator()(T a, T b) const {
    if constexpr (kOp == Op::kAdd) return T(a + b);
    if constexpr (kOp == Op::kSubtract) return T(a - b);
    if constexpr (kOp == Op::kMultiply) return T(Widened<T>(a) * b);
    if constexpr (kOp == Op::kDivide) return T(a / b);
    if constexpr (kOp == Op::kRemainder) return T(a % b);
    if constexpr (kOp == Op::kMultiplyHigh) return T(uint64_t{a} * b >> 32);
    if constexpr (kOp == Op::kMinimum) return (a < b) | (a != T(a)) ? a : b;
    if constexpr (kOp == Op::kMaximum) return (a > b) | (a != T(a)) ? a : b;
    if constexpr (kOp == Op::kAnd) return T(a & b);
    if constexpr (kOp == Op::kOr) return T(a | b);
    if constexpr (kOp == Op::kXor) return T(a ^ b);
    if constexpr (kOp == Op::kShiftLeft) return T(Widened<T>(a) << b);
    if constexpr (kOp == Op::kShiftRight) return T(a >> b);
    if constexpr (kOp == Op::kEqual) return uint8_t{a == b};
    if constexpr (kOp == Op::kNotEqual) return uint8_t{a != b};
    if constexpr (kOp == Op::kLess) return uint8_t{a < b};
    if constexpr (kOp == Op::kLessEqual) return uint8_t{a <= b};
  }
};

/// In memory that another library shares, any byte but 0 is true.
template <Op kOp>
struct OfBools {
  uint8_t operator()(uint8_t a, uint8_t b) const {
    return Binary<kOp>()(a < 1 ? a : uint8_t{1}, b < 1 ? b : uint8_t{1});
  }
};

struct Negate {
  auto operator()(auto x) const { return -x; }
};
struct Fma {
  float operator()(float a, float b, float c) const { return __builtin_fmaf(a, b, c); }
  double operator()(double a, double b, double c) const { return __builtin_fma(a, b, c); }
};
struct Select {
  auto operator()(uint8_t condition, auto a, auto b) const { return condition != 0 ? a : b; }
};

template <class T>
struct Parts {
  T real;
  T imag;
};
struct Join {
  template <class T>
  Parts<T> operator()(T real, T imag) const {
    return {real, imag};
  }
};
template <bool kReal>
struct Part {
  auto operator()(const auto& parts) const { return kReal ? parts.real : parts.imag; }
};

/// Processors divide vectors of floats, but not of integers. Below 2⁵², a quotient of doubles is
/// never rounded up to a whole number.
template <Op kOp>
struct ThroughDoubles {
  template <class T>
  T operator()(T a, T b) const {
    const auto quotient = static_cast<T>(static_cast<double>(a) / static_cast<double>(b));
    return kOp == Op::kDivide ? quotient : T(a - quotient * b);
  }
};

template <Op kOp, class T>
void division_loop(void* result, const void* a, const void* b, const void* c, int64_t count) {
  if constexpr (sizeof(T) == 8) {
    // Only AVX-512 and NEON convert such integers in vectors.
    constexpr bool kConverts = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM;
    constexpr uint64_t kLift = std::is_signed_v<T> ? uint64_t{1} << 51 : 0;
    uint64_t bits = 0;
    for (int64_t i = 0; kConverts && i < count; ++i)
      bits |= (static_cast<const uint64_t*>(a)[i] + kLift) |
              (static_cast<const uint64_t*>(b)[i] + kLift);
    if (!kConverts || bits >> 52 != 0)
      return element_loop<Binary<kOp>, T, T>(result, a, b, c, count);
  }
  element_loop<ThroughDoubles<kOp>, T, T>(result, a, b, c, count);
}

/// Which element types an operation has loops for.
enum class Types : uint8_t { kAll, kIntegers, kUnsignedOrFloat, kUnsigned };

template <Op kOp, Types kTypes>
Loop binary_loop(DType dtype) {
  constexpr bool kTakesBools = (kOp >= Op::kMinimum && kOp <= Op::kXor) || kOp >= Op::kEqual;
  if constexpr (kTakesBools) {
    if (dtype == bool_) return element_loop<OfBools<kOp>, uint8_t, uint8_t>;
  }
  // Where the sign makes no difference to the bits, the unsigned loop serves both, and wraps.
  if (kTypes >= Types::kUnsignedOrFloat && is_integer(dtype)) {
    dtype = unsigned_of_size(itemsize(dtype));
  }
  return visit_real_type(dtype, []<class T>(T) -> Loop {
    constexpr bool kExists = std::is_floating_point_v<T>
                                 ? kTypes == Types::kAll || kTypes == Types::kUnsignedOrFloat
                                 : std::is_unsigned_v<T> || kTypes <= Types::kIntegers;
    if constexpr (std::is_integral_v<T> && (kOp == Op::kDivide || kOp == Op::kRemainder)) {
      return division_loop<kOp, T>;
    } else if constexpr (kExists) {
      return element_loop<Binary<kOp>, T, T>;
    }
    return nullptr;
  });
}

template <class T>
Loop float_loop(Op op) {
  switch (op) {
    case Op::kNegate: return element_loop<Negate, T>;
    case Op::kFma: return element_loop<Fma, T, T, T>;
    case Op::kComplex: return element_loop<Join, T, T>;
    case Op::kReal: return element_loop<Part<true>, Parts<T>>;
    case Op::kImag: return element_loop<Part<false>, Parts<T>>;
    default: return nullptr;
  }
}

template <Op kOp, class T>
void scalar_loop(void* result, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const T scalar = *static_cast<const T*>(b);
#pragma GCC ivdep
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i)
    static_cast<T*>(result)[i] = Binary<kOp>()(static_cast<const T*>(a)[i], scalar);
}

template <class T>
Loop scalar_loop_for(Op op) {
  switch (op) {
    case Op::kAdd: return scalar_loop<Op::kAdd, T>;
    case Op::kSubtract: return scalar_loop<Op::kSubtract, T>;
    case Op::kMultiply: return scalar_loop<Op::kMultiply, T>;
    default: return nullptr;
  }
}

/// The grid is a copy, since a store could be to the caller's for all that the compiler knows.
template <class T>
void offsets_loop(T* out, OffsetGrid grid) {
  const auto step = static_cast<T>(grid.column_stride);
  for (int64_t row = 0; row < grid.rows; ++row) {
    auto offset = static_cast<T>(grid.first + row * grid.row_stride);
    for (int64_t i = 0; i < grid.columns; ++i, offset += step) *out++ = offset;
  }
}

Loop select_loop(DType dtype) {
  return visit_real_type(unsigned_of_size(itemsize(dtype)), []<class T>(T) -> Loop {
    if constexpr (std::is_unsigned_v<T>) return element_loop<Select, uint8_t, T, T>;
    return nullptr;
  });
}

}  // namespace

void write_offset_grid(void* result, int bytes, const OffsetGrid& grid) {
  bytes == 4 ? offsets_loop(static_cast<uint32_t*>(result), grid)
             : offsets_loop(static_cast<uint64_t*>(result), grid);
}

Loop find_scalar_arithmetic(Op op, DType dtype) {
  return dtype == float32   ? scalar_loop_for<float>(op)
         : dtype == float64 ? scalar_loop_for<double>(op)
                            : nullptr;
}

Loop find_arithmetic_loop(Op op, DType operand) {
  using enum Types;
  switch (op) {
    case Op::kAdd: return binary_loop<Op::kAdd, kUnsignedOrFloat>(operand);
    case Op::kSubtract: return binary_loop<Op::kSubtract, kUnsignedOrFloat>(operand);
    case Op::kMultiply: return binary_loop<Op::kMultiply, kUnsignedOrFloat>(operand);
    case Op::kDivide: return binary_loop<Op::kDivide, kAll>(operand);
    case Op::kRemainder: return binary_loop<Op::kRemainder, kIntegers>(operand);
    case Op::kMultiplyHigh: return element_loop<Binary<Op::kMultiplyHigh>, uint32_t, uint32_t>;
    case Op::kMinimum: return binary_loop<Op::kMinimum, kAll>(operand);
    case Op::kMaximum: return binary_loop<Op::kMaximum, kAll>(operand);
    case Op::kAnd: return binary_loop<Op::kAnd, kUnsigned>(operand);
    case Op::kOr: return binary_loop<Op::kOr, kUnsigned>(operand);
    case Op::kXor: return binary_loop<Op::kXor, kUnsigned>(operand);
    case Op::kShiftLeft: return binary_loop<Op::kShiftLeft, kUnsigned>(operand);
    case Op::kShiftRight: return binary_loop<Op::kShiftRight, kIntegers>(operand);
    case Op::kEqual: return binary_loop<Op::kEqual, kUnsignedOrFloat>(operand);
    case Op::kNotEqual: return binary_loop<Op::kNotEqual, kUnsignedOrFloat>(operand);
    case Op::kLess: return binary_loop<Op::kLess, kAll>(operand);
    case Op::kLessEqual: return binary_loop<Op::kLessEqual, kAll>(operand);
    case Op::kSelect: return select_loop(operand);
    default: return real_dtype(operand) == float32 ? float_loop<float>(op) : float_loop<double>(op);
  }
}

}  // namespace numweft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numweft::cpu {
namespace {

HWY_EXPORT(find_arithmetic_loop);
HWY_EXPORT(find_scalar_arithmetic);
HWY_EXPORT(write_offset_grid);

template <int kBytes>
void copy_elements(void* result, const void* a, const void*, const void*, int64_t count) {
  std::memmove(result, a, static_cast<size_t>(count) * kBytes);
}

template <int kBytes>
void spread_element(void* result, const void* a, const void*, const void*, int64_t count) {
  uint64_t value = 0;
  std::memcpy(&value, a, kBytes);
  fill_elements(result, &value, count, kBytes);
}

}  // namespace

Loop copy_loop(DType dtype) {
  switch (itemsize(dtype)) {
    case 1: return copy_elements<1>;
    case 2: return copy_elements<2>;
    case 4: return copy_elements<4>;
    case 8: return copy_elements<8>;
    default: return copy_elements<16>;
  }
}

Loop find_scalar_loop(ir::Op op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_scalar_arithmetic)(op, dtype);
}

void write_offsets(void* result, int bytes, const OffsetGrid& grid) {
  HWY_DYNAMIC_DISPATCH(write_offset_grid)(result, bytes, grid);
}

Loop spread_loop(DType dtype) {
  ir::require(itemsize(dtype) <= 8, "a row's value is real");
  constexpr std::array kLoops{spread_element<1>, spread_element<2>, spread_element<4>,
                              spread_element<8>};
  return kLoops[std::countr_zero(static_cast<unsigned>(itemsize(dtype)))];
}

Loop find_loop(const ir::Node& node, DType operand) {
  switch (node.op) {
    case ir::Op::kRowSum: return find_fold_loop(ir::Fold::kSum, node.type);
    case ir::Op::kRowMax: return find_fold_loop(ir::Fold::kMaximum, node.type);
    case ir::Op::kUniform:
    case ir::Op::kBitcast: return copy_loop(node.type);
    case ir::Op::kCast: return find_cast_loop(operand, node.type);
    case ir::Op::kFunction:
      return find_function_loop(static_cast<ir::Function>(node.immediate), node.type);
    default: return HWY_DYNAMIC_DISPATCH(find_arithmetic_loop)(node.op, operand);
  }
}

}  // namespace numweft::cpu
#endif
