#pragma once

#include <complex>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "numweft/core/export.h"
#include "numweft/core/scalar.h"

namespace numweft {

enum class DType : uint8_t {
  bool_,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float8_e4m3fn,
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
using enum DType;

inline constexpr int kDTypeCount = 17;

/// The name that NumPy uses: "bool", "float32".
NUMWEFT_API std::string_view to_string(DType dtype);

/// The inverse of `to_string`. An unknown name is a TypeError.
NUMWEFT_API DType dtype_from_string(std::string_view name);

/// Bytes per element.
constexpr int itemsize(DType dtype) {
  constexpr int kSizes[kDTypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 8, 16};
  return kSizes[static_cast<int>(dtype)];
}

/// The dtype that arrays of `a` and `b` are promoted to. A pair without one is a TypeError.
NUMWEFT_API DType result_type(DType a, DType b);

/// The same for an array and a weak scalar.
NUMWEFT_API DType result_type(DType a, const Scalar& b);

/// Whether promotion would take `from` to `to`, within one kind.
NUMWEFT_API bool can_cast(DType from, DType to);

/// `kind` is "bool", "signed integer", "unsigned integer", "integral", "real floating",
/// "complex floating" or "numeric".
NUMWEFT_API bool isdtype(DType dtype, std::string_view kind);

struct FloatInfo {
  int bits;
  double eps;
  double max;
  double min;
  double smallest_normal;
  DType dtype;
};

struct IntegerInfo {
  int bits;
  uint64_t max;
  int64_t min;
  DType dtype;
};

/// For a complex dtype, `finfo` describes its real and imaginary parts.
NUMWEFT_API FloatInfo finfo(DType dtype);
NUMWEFT_API IntegerInfo iinfo(DType dtype);

/// The real floating dtype of results whose dtype no argument decides. It starts as float32.
NUMWEFT_API DType default_dtype();

/// Takes float32 or float64, and changes the default complex dtype to match.
NUMWEFT_API void set_default_dtype(DType dtype);

/// The dtype that holds the C++ type `T`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return bool_;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return sizeof(T) == 1 ? int8 : sizeof(T) == 2 ? int16 : sizeof(T) == 4 ? int32 : int64;
  } else if constexpr (std::is_integral_v<T>) {
    return sizeof(T) == 1 ? uint8 : sizeof(T) == 2 ? uint16 : sizeof(T) == 4 ? uint32 : uint64;
  } else if constexpr (std::is_same_v<T, float>) {
    return float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return float64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return complex64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "no dtype holds this C++ type");
    return complex128;
  }
}

}  // namespace numweft
