// Every cast, written with the few that devices have, so that all of them give the same bits.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/arithmetic.h"

namespace numweft::ir {
namespace {

constexpr int kFractionBits = 23;
constexpr int kBias = 127;

Value native_cast(Value x, DType type) { return x.builder->emit(Op::kCast, type, {x}); }

Value widen_float8(Value x) {
  const FloatFormat format = narrow_format(x.type());
  const Value bits = cast(bitcast(x, uint8), uint32);
  const Value magnitude = bits & (format.sign_bit() - 1);
  const Value normal = bitcast((magnitude << (kFractionBits - format.fraction_bits)) +
                                   ((kBias - format.bias()) << kFractionBits),
                               float32);
  const Value subnormal = cast(bitcast(magnitude, int32), float32) *
                          std::ldexp(1.0, 1 - format.bias() - format.fraction_bits);
  Value result = select(magnitude < (1 << format.fraction_bits), subnormal, normal);
  result = select(magnitude >= format.overflow(), std::numeric_limits<float>::quiet_NaN(), result);
  if (format.has_infinity) {
    result = select(magnitude == format.overflow(), std::numeric_limits<float>::infinity(), result);
  }
  return bitcast(bitcast(result, uint32) | (bits & format.sign_bit()) << 24, float32);
}

Value narrow_to_float8(Value x, DType type) {
  const FloatFormat format = narrow_format(type);
  const int dropped = kFractionBits - format.fraction_bits;
  const Value bits = bitcast(x, uint32);
  const Value magnitude = bits & 0x7FFFFFFF;
  const Value half_to_even = (magnitude >> dropped & 1) + ((1 << (dropped - 1)) - 1);
  const Value normal =
      ((magnitude + half_to_even) >> dropped) - ((kBias - format.bias()) << format.fraction_bits);
  // Adding a float whose last place is the smallest subnormal lets the hardware do the rounding.
  const Value anchor = like(x, std::ldexp(1.0, dropped + 1 - format.bias()));
  const Value subnormal = bitcast(abs(x) + anchor, uint32) - bitcast(anchor, uint32);
  Value result = select(magnitude < ((kBias + 1 - format.bias()) << kFractionBits), subnormal,
                        minimum(normal, format.overflow()));
  result = select(magnitude > 0x7F800000, format.nan(), result);
  return bitcast(cast(result | (bits >> 24 & format.sign_bit()), uint8), type);
}

/// Truncates a float64 to 13 bits, and sets the last of them if anything was lost. Rounding that
/// again, to at most 11 bits, gives what rounding once would have. A float32 holds it exactly,
/// wherever a narrow float's is neither 0 nor infinite.
Value round_to_odd_float32(Value x) {
  constexpr uint64_t kDropped = (uint64_t{1} << (53 - 13)) - 1;
  const Value bits = bitcast(x, uint64);
  return native_cast(bitcast((bits | ((bits & kDropped) + kDropped)) & ~kDropped, float64),
                     float32);
}

/// Converts a float to an integer, saturating at the type's limits and mapping NaN to 0. The native
/// cast is undefined out of range in C++, and devices disagree there.
Value saturate_to_integer(Value x, DType type) {
  const int value_bits = bit_width(type) - (is_signed_integer(type) ? 1 : 0);
  const double end = std::ldexp(1.0, value_bits);
  const Value at_least_lowest = maximum(x, is_signed_integer(type) ? -end : 0.0);
  const Value converted = native_cast(select(at_least_lowest < end, at_least_lowest, 0), type);
  return select(x >= end, ~uint64_t{0} >> (64 - value_bits), converted);
}

}  // namespace

Value bitcast(Value x, DType type) {
  require(itemsize(x.type()) == itemsize(type) && !is_complex(type) && !is_complex(x.type()),
          "a bitcast is between real types of one size");
  return x.builder->emit(Op::kBitcast, type, {x});
}

Value sort_key(Value x, bool descending) {
  const DType type = x.type();
  const DType bits_type = unsigned_of_size(itemsize(type));
  const uint64_t sign = uint64_t{1} << (bit_width(type) - 1);
  const uint64_t all = sign | (sign - 1);
  Value key = cast(type == bool_ ? x : bitcast(x, bits_type), std::max(bits_type, uint32));
  if (is_signed_integer(type)) key = key ^ sign;
  if (is_floating(type)) {
    const Value magnitude = key & (sign - 1);
    key = select(magnitude > largest_number_bits(type), all,
                 select(key < sign, sign + magnitude, sign - magnitude));
  }
  return descending ? key ^ all : key;
}

Value cast(Value x, DType type) {
  const DType from = x.type();
  if (from == type) return x;
  if (is_narrow_float(from)) {
    return cast(is_float8(from) ? differentiated_as(widen_float8(x), x) : native_cast(x, float32),
                type);
  }
  if (type == bool_) return x != 0;
  if (is_complex(type)) {
    const Value part = cast(real(x), real_dtype(type));
    return complex(part, is_complex(from) ? cast(imag(x), part.type()) : like(part, 0));
  }
  if (is_complex(from)) return cast(real(x), type);
  if (is_narrow_float(type)) {
    const Value single = from == float64 ? round_to_odd_float32(x) : cast(x, float32);
    const Value narrow =
        is_float8(type) ? narrow_to_float8(single, type) : native_cast(single, type);
    return from == float64 || is_float8(type) ? differentiated_as(narrow, x) : narrow;
  }
  if (is_floating(from) && is_integer(type)) return saturate_to_integer(x, type);
  return native_cast(x, type);
}

}  // namespace numweft::ir
