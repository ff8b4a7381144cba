#include "ops/elementwise/mixed_numbers.h"

#include <cmath>

namespace numweft {
namespace {

using ir::Value;

/// One more than the largest value of an integer dtype, as a double.
double end_of(DType dtype) {
  return std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0));
}

template <class T>
int sign_of_difference(T a, T b) {
  return (a > b ? 1 : 0) - (a < b ? 1 : 0);
}

Neighbor among_integers(double number, DType dtype) {
  if (!(number < end_of(dtype))) return {highest_of(dtype), 1};
  if (number < lowest_of(dtype).real()) return {lowest_of(dtype), -1};
  const double whole = std::floor(number);
  return {whole, sign_of_difference(number, whole)};
}

double rounded_to(DType dtype, double number) {
  if (dtype == float64) return number;
  if (dtype == float32) return static_cast<float>(number);
  if (number == 0 || !std::isfinite(number)) return number;
  const FloatFormat format = narrow_format(dtype);
  const int last_place = std::max(std::ilogb(number), 1 - format.bias()) - format.fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(number, -last_place)), last_place);
  return std::abs(rounded) > finfo(dtype).max ? INFINITY : rounded;
}

}  // namespace

bool loses_integers(DType a, DType b) {
  if (is_integer(b)) std::swap(a, b);
  if (!is_integer(a) || !is_floating(b)) return false;
  // An integer of half a float's size fits in its significand.
  return itemsize(a) >= itemsize(real_dtype(b));
}

bool takes_neighbor(DType elements, const Scalar& number) {
  if (is_complex(elements) || number.complex().imag() != 0) return false;
  return is_floating(elements) || number.kind() >= Scalar::Kind::kReal;
}

Neighbor neighbor_of(const Scalar& number, DType elements) {
  const DType dtype = neighbor_dtype(elements);
  const double real = number.real();
  if (is_integer(dtype)) return among_integers(real, dtype);
  const double nearest = rounded_to(dtype, real);
  if (number.kind() == Scalar::Kind::kInteger && !number.is_huge()) {
    __extension__ using Wide = __int128;
    const Wide exact = number.exceeds_int64() ? Wide{static_cast<uint64_t>(number.integer())}
                                              : Wide{number.integer()};
    return {nearest, sign_of_difference(exact, static_cast<Wide>(nearest))};
  }
  const auto is_in_range = [](double x) { return x != 0 && std::isfinite(x); };
  if (const double stored = rounded_to(elements, real); is_in_range(stored)) return {stored};
  return {nearest, sign_of_difference(real, nearest)};
}

ir::Values comparable(Value a, Value b) {
  if (is_integer(b.type())) {
    const ir::Values swapped = comparable(b, a);
    return {swapped[1], swapped[0]};
  }
  const Value z = ir::cast(b, compute_dtype(b.type()));
  if (!loses_integers(a.type(), z.type())) return {ir::cast(a, z.type()), z};
  // Rounding preserves order, so the rounded integer compares correctly unless it equals the float.
  // In that case the float is a whole number, and the two are compared as integers.
  const Value x = ir::real(z);
  const Value rounded = ir::cast(a, x.type());
  const Value is_tie = rounded == x;
  const Value whole = ir::cast(x, a.type());
  const Value left = ir::select(is_tie, ir::cast(a > whole, x.type()), rounded);
  const Value right =
      ir::select(is_tie, ir::cast((a < whole) | (x >= end_of(a.type())), x.type()), x);
  return {ir::cast(left, z.type()), is_complex(z.type()) ? ir::complex(right, ir::imag(z)) : right};
}

Value integer_gap(Value a, Value b) {
  return ir::cast(ir::maximum(a, b) - ir::minimum(a, b), unsigned_of_size(itemsize(a.type())));
}

Value integer_difference(Value a, Value b, DType floats) {
  const Value gap = ir::cast(integer_gap(a, b), floats);
  return ir::select(a < b, -gap, gap);
}

Value low_part(Value n, Value high) {
  // If `high` was rounded up past the dtype's largest value, the cast back saturates at one less
  // than `high`. The second line corrects for that.
  const Value rest = ir::cast(n - ir::cast(high, n.type()), signed_of_size(itemsize(n.type())));
  return ir::cast(rest - ir::cast(high >= end_of(n.type()), rest.type()), float32);
}

}  // namespace numweft
