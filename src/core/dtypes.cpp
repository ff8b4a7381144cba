#include "core/dtypes.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "base/errors.h"

namespace numweft {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kNames{
    "bool",     "int8",    "int16",   "int32",         "int64",       "uint8",
    "uint16",   "uint32",  "uint64",  "float8_e4m3fn", "float8_e5m2", "float16",
    "bfloat16", "float32", "float64", "complex64",     "complex128"};

std::atomic<DType> default_float{float32};

uint32_t encode_narrow(double value, FloatFormat format) {
  const uint32_t sign = std::signbit(value) ? format.sign_bit() : 0;
  if (std::isnan(value)) return sign | format.nan();
  const double magnitude = std::abs(value);
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias());
  if (exponent > format.bias() + 1) return sign | format.overflow();
  // The significand's leading one, and a carry out of it, each add one to the exponent field.
  const auto significand =
      static_cast<uint32_t>(std::nearbyint(std::ldexp(magnitude, format.fraction_bits - exponent)));
  const auto field = static_cast<uint32_t>(exponent + format.bias() - 1);
  return sign | std::min((field << format.fraction_bits) + significand, format.overflow());
}

uint64_t encode_integer(std::string_view operation, const Scalar& value, DType dtype) {
  const int value_bits = bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  if (value.is_huge())
    fail<ValueError>("{}: {} is out of range for {}", operation, value.real(), dtype);
  if (value.kind() == Scalar::Kind::kReal) {
    const double whole = std::trunc(value.real());
    const double end = std::ldexp(1.0, value_bits);
    if (whole < end && whole >= (is_signed_integer(dtype) ? -end : 0.0)) {
      return whole < 0 ? static_cast<uint64_t>(static_cast<int64_t>(whole))
                       : static_cast<uint64_t>(whole);
    }
    fail<ValueError>("{}: {} is out of range for {}", operation, value.real(), dtype);
  }
  const auto bits = static_cast<uint64_t>(value.integer());
  const uint64_t largest = ~uint64_t{0} >> (64 - value_bits);
  if (value.real() >= 0) {
    if (bits <= largest) return bits;
    fail<ValueError>("{}: {} is out of range for {}", operation, bits, dtype);
  }
  if (is_signed_integer(dtype) && ~bits <= largest) return bits;
  fail<ValueError>("{}: {} is out of range for {}", operation, value.integer(), dtype);
}

}  // namespace

std::string_view to_string(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

DType dtype_from_string(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail<TypeError>("unknown dtype {}; the names are like \"float32\" and \"int8\"", quote(name));
  }
  return static_cast<DType>(found - kNames.begin());
}

DType default_dtype() { return default_float.load(std::memory_order_relaxed); }

void set_default_dtype(DType dtype) {
  if (dtype != float32 && dtype != float64) {
    fail<TypeError>("set_default_dtype: takes float32 or float64, not {}", dtype);
  }
  default_float = dtype;
}

DType default_dtype_of(Scalar::Kind kind) {
  switch (kind) {
    case Scalar::Kind::kBool: return bool_;
    case Scalar::Kind::kInteger: return int64;
    case Scalar::Kind::kReal: return default_dtype();
    default: return complex_dtype(default_dtype());
  }
}

Scalar highest_of(DType dtype) {
  if (is_floating(dtype)) return std::numeric_limits<double>::infinity();
  return ~uint64_t{0} >> (64 - bit_width(dtype) + (is_signed_integer(dtype) ? 1 : 0));
}

Scalar lowest_of(DType dtype) {
  if (is_floating(dtype)) return -std::numeric_limits<double>::infinity();
  return is_signed_integer(dtype) ? ~highest_of(dtype).integer() : 0;
}

DType result_type(DType a, DType b) { return promote("result_type", a, b); }
DType result_type(DType a, const Scalar& b) { return promote(a, b.kind()); }

DType promote(std::string_view operation, DType a, DType b) {
  if (a == b) return a;
  // The dtypes are numbered by kind, then by size.
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (is_float8(a) || is_float8(b) || (is_signed_integer(low) && high == uint64)) {
    fail<TypeError>("{}: {} and {} have no common dtype; cast one of them with astype", operation,
                    a, b);
  }
  if (is_signed_integer(low) && is_unsigned_integer(high)) {
    return signed_of_size(std::max(itemsize(low), 2 * itemsize(high)));
  }
  if (low == float16 && high == bfloat16) return float32;
  if (low == float64 && high == complex64) return complex128;
  return high;
}

DType promote(DType dtype, Scalar::Kind scalar) {
  if (scalar <= kind_of(dtype)) return dtype;
  return is_real_float(dtype) ? complex_dtype(dtype) : default_dtype_of(scalar);
}

void check_same_kind(std::string_view operation, DType from, DType to) {
  if (kind_of(to) < kind_of(from)) {
    fail<TypeError>("{}: {} values cannot be stored in a {} array without astype", operation, from,
                    to);
  }
}

ElementBits encode(std::string_view operation, const Scalar& value, DType dtype) {
  if (dtype == bool_) return ElementBits::of(value.complex() != 0.0);
  if (dtype == complex128) return ElementBits::of(value.complex());
  if (dtype == complex64) return ElementBits::of(std::complex<float>(value.complex()));
  if (value.kind() == Scalar::Kind::kComplex) {
    fail<TypeError>("{}: a complex number cannot become {}", operation, dtype);
  }
  if (dtype == float32) return ElementBits::of(static_cast<float>(value.real()));
  if (dtype == float64) return ElementBits::of(value.real());
  if (is_integer(dtype)) {
    const uint64_t mask = ~uint64_t{0} >> (64 - bit_width(dtype));
    return ElementBits::of(encode_integer(operation, value, dtype) & mask);
  }
  return ElementBits::of(encode_narrow(value.real(), narrow_format(dtype)));
}

}  // namespace numweft
