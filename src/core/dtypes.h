#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "numweft/core/dtype.h"
#include "numweft/core/scalar.h"

namespace numweft {

constexpr bool is_signed_integer(DType t) { return t >= int8 && t <= int64; }
constexpr bool is_unsigned_integer(DType t) { return t >= uint8 && t <= uint64; }
constexpr bool is_integer(DType t) { return t >= int8 && t <= uint64; }
constexpr bool is_float8(DType t) { return t == float8_e4m3fn || t == float8_e5m2; }
constexpr bool is_half(DType t) { return t == float16 || t == bfloat16; }
/// Narrow floats are for storage: arithmetic on them happens in float32.
constexpr bool is_narrow_float(DType t) { return is_float8(t) || is_half(t); }
constexpr bool is_real_float(DType t) { return t >= float8_e4m3fn && t <= float64; }
constexpr bool is_complex(DType t) { return t >= complex64; }
constexpr bool is_floating(DType t) { return t >= float8_e4m3fn; }

constexpr int bit_width(DType t) { return 8 * itemsize(t); }
constexpr DType compute_dtype(DType t) { return is_narrow_float(t) ? float32 : t; }
constexpr DType real_dtype(DType t) {
  return t == complex64 ? float32 : t == complex128 ? float64 : t;
}
constexpr DType complex_dtype(DType t) { return real_dtype(t) == float64 ? complex128 : complex64; }
/// The dtype in which a sum or a product of many elements of dtype `t` is returned.
constexpr DType total_dtype(DType t) {
  return is_floating(t) ? t : is_unsigned_integer(t) ? uint64 : int64;
}
constexpr DType unsigned_of_size(int bytes) {
  return bytes == 1 ? uint8 : bytes == 2 ? uint16 : bytes == 4 ? uint32 : uint64;
}
constexpr DType signed_of_size(int bytes) {
  return bytes == 1 ? int8 : bytes == 2 ? int16 : bytes == 4 ? int32 : int64;
}

constexpr Scalar::Kind kind_of(DType t) {
  using enum Scalar::Kind;
  return t == bool_ ? kBool : is_integer(t) ? kInteger : is_complex(t) ? kComplex : kReal;
}

/// The largest and smallest values of a real dtype. For floats these are the infinities.
Scalar highest_of(DType dtype);
Scalar lowest_of(DType dtype);

/// The dtype of an array made from a scalar of this kind.
DType default_dtype_of(Scalar::Kind kind);

/// `result_type`, with errors that name `operation`.
DType promote(std::string_view operation, DType a, DType b);

/// The dtype of an array of `dtype` combined with a weak scalar.
DType promote(DType dtype, Scalar::Kind scalar);

/// Refuses to store a result in a dtype of a lower kind, such as a float in an integer.
void check_same_kind(std::string_view operation, DType from, DType to);

/// The encoding of a narrow float.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  /// In a format without infinity, the largest exponent encodes finite numbers too, and only the
  /// magnitude with all bits set is NaN.
  bool has_infinity = true;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint32_t sign_bit() const { return 1U << (exponent_bits + fraction_bits); }
  /// The bits of the smallest magnitude that is not finite: infinity, or NaN if there is none.
  constexpr uint32_t overflow() const {
    return has_infinity ? ((1U << exponent_bits) - 1) << fraction_bits : nan();
  }
  constexpr uint32_t nan() const { return sign_bit() - 1; }
};

constexpr FloatFormat narrow_format(DType t) {
  if (t == float8_e4m3fn) return {4, 3, false};
  if (t == float8_e5m2) return {5, 2};
  return t == float16 ? FloatFormat{5, 10} : FloatFormat{8, 7};
}

/// The bits of the largest magnitude of a real float that is not NaN.
constexpr uint64_t largest_number_bits(DType t) {
  if (!is_narrow_float(t)) return t == float32 ? 0x7F800000 : 0x7FF0000000000000;
  return narrow_format(t).overflow() - (narrow_format(t).has_infinity ? 0 : 1);
}

/// One element of any dtype, as it lies in memory.
struct ElementBits {
  std::array<uint64_t, 2> words{};

  friend bool operator==(const ElementBits&, const ElementBits&) = default;

  template <class T>
  static ElementBits of(const T& value) {
    ElementBits bits;
    std::memcpy(bits.words.data(), &value, sizeof value);
    return bits;
  }
};

/// `value` as an element of `dtype`. Floats are truncated to fit an integer dtype; a number out
/// of its range is a ValueError, and a complex number for a real dtype a TypeError.
ElementBits encode(std::string_view operation, const Scalar& value, DType dtype);

}  // namespace numweft
