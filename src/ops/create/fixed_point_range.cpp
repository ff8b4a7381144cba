#include "ops/create/fixed_point_range.h"

#include <algorithm>
#include <cmath>

#include "base/memo_table.h"
#include "ir/arithmetic.h"
#include "ops/elementwise/map_operation.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

/// The bit position of the leading bit of the end with the larger magnitude. It leaves room in an
/// int64 for the difference of the ends.
constexpr int kTopBit = 60;
/// How many more bits the fixed-point numbers have than a float64 holding that end.
constexpr int kGuardBits = kTopBit - 52;

/// The integer part of the fixed-point number `x`, which has `point` fraction bits. `point` may be
/// negative.
Value whole_part(Value x, Value point, bool floors) {
  // Round to float64's precision first, so that 3 * (1 / 3) gives 1, as it does in float64.
  const Value rounded = (x + (1 << (kGuardBits - 1))) >> kGuardBits << kGuardBits;
  const auto shifted = [&](Value y) {
    return y >> ir::maximum(point, 0) << ir::maximum(-point, 0);
  };
  return floors ? shifted(rounded) : ir::select(rounded < 0, -shifted(-rounded), shifted(rounded));
}

const ir::Formula& range_formula(std::string_view name, DType dtype, bool floors) {
  static MemoTable<ir::Formula> formulas;
  return formulas.get(MemoKey(dtype, floors), [&] {
    const DType scale = is_integer(dtype) ? int64 : float32;
    const std::vector inputs{int64, int64, int64, int64, scale, int64, dtype, dtype};
    return ir::make_formula(name, inputs, [&](const Values& x) {
      const Value index = x[0];
      const Value fixed = x[1] + index * x[2] + (index * x[3] >> 31);
      const Value value = is_integer(dtype)
                              ? whole_part(fixed, x[4], floors)
                              : ir::cast(fixed, float32) * std::ldexp(1.0, -kTopBit) * x[4];
      return Values{
          ir::select(index == 0, x[6], ir::select(index == x[5], x[7], ir::cast(value, dtype)))};
    });
  });
}

}  // namespace

std::optional<Tensor> fixed_point_range(std::string_view name, const RealRange& range, DType dtype,
                                        Backend& backend) {
  const double size = std::max(std::abs(range.first), std::abs(range.last));
  if (range.length < 2 || is_complex(dtype) || dtype == bool_ || !std::isfinite(range.step) ||
      !(size >= 0x1p-126 && size < 0x1p128))
    return std::nullopt;
  const int exponent = is_integer(dtype) ? std::max(std::ilogb(size), 0) : std::ilogb(size);
  const int point = kTopBit - exponent;
  // The step is passed with 31 extra fraction bits, because its rounding error is multiplied by the
  // index.
  const double step = std::ldexp(range.step, point);
  const auto integer = [&](double x) { return MapArgument::value(encode(name, x, int64)); };
  const auto end = [&](double x) {
    return MapArgument::value(
        encode(name, is_integer(dtype) && range.floors ? std::floor(x) : x, dtype));
  };
  return apply_map(
      name,
      {&range_formula(name, dtype, range.floors),
       {range.length},
       {MapArgument::index(0), integer(std::ldexp(range.first, point)), integer(step),
        integer(std::ldexp(step - std::trunc(step), 31)),
        is_integer(dtype) ? integer(point)
                          : MapArgument::value(encode(name, std::ldexp(1.0, exponent), float32)),
        MapArgument::value(ElementBits::of(range.length - 1)), end(range.first), end(range.last)},
       &backend});
}

}  // namespace numweft
