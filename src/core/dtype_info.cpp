// What the Array API standard lets a program ask about dtypes.

#include <cmath>
#include <limits>

#include "base/errors.h"
#include "core/dtypes.h"

namespace numweft {

bool can_cast(DType from, DType to) {
  const auto family = [](DType dtype) {
    return is_floating(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
  };
  if (from == to) return true;
  if (family(from) != family(to) || is_float8(from) || is_float8(to)) return false;
  if (is_signed_integer(from) ? is_unsigned_integer(to) : from == uint64) return false;
  return result_type(from, to) == to;
}

bool isdtype(DType dtype, std::string_view kind) {
  if (kind == "bool") return dtype == bool_;
  if (kind == "signed integer") return is_signed_integer(dtype);
  if (kind == "unsigned integer") return is_unsigned_integer(dtype);
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_real_float(dtype);
  if (kind == "complex floating") return is_complex(dtype);
  if (kind == "numeric") return dtype != bool_;
  fail<ValueError>(R"(isdtype: unknown kind {}; the kinds are like "integral" and "real floating")",
                   quote(kind));
}

FloatInfo finfo(DType dtype) {
  if (!is_floating(dtype)) fail<TypeError>("finfo: {} is not a floating dtype", dtype);
  const DType real = real_dtype(dtype);
  const FloatFormat format = real == float64   ? FloatFormat{11, 52}
                             : real == float32 ? FloatFormat{8, 23}
                                               : narrow_format(real);
  const double eps = std::ldexp(1.0, -format.fraction_bits);
  const double largest = format.has_infinity ? std::ldexp(2 - eps, format.bias())
                                             : std::ldexp(2 - 2 * eps, format.bias() + 1);
  return {bit_width(real), eps, largest, -largest, std::ldexp(1.0, 1 - format.bias()), real};
}

IntegerInfo iinfo(DType dtype) {
  if (!is_integer(dtype)) fail<TypeError>("iinfo: {} is not an integer dtype", dtype);
  return {bit_width(dtype), static_cast<uint64_t>(highest_of(dtype).integer()),
          lowest_of(dtype).integer(), dtype};
}

}  // namespace numweft
