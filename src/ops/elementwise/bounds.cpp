// Elementwise functions with optional parameters: clipping, filling, and closeness.

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/memo_table.h"
#include "core/transform.h"
#include "numweft/creation.h"
#include "numweft/manipulation.h"
#include "numweft/reductions.h"
#include "ops/copies.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/map_operation.h"
#include "ops/elementwise/mixed_numbers.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using ir::Value;
using ir::Values;

constexpr Elementwise kClip{
    .name = "clip",
    .doc = "",
    .dtypes = Dtypes::kOrdered,
    .value = [](Value x, Value low, Value high) {  // On a bound, x has the whole derivative.
      return ir::differentiated_as(
          ir::minimum(ir::maximum(x, low), high),
          ir::select(ir::maximum(x, low) > high, high, ir::select(x < low, low, x)));
    }};

/// Clamps a scalar bound to the range of `dtype`, so that it can be encoded. That does not change
/// the result of clipping.
Scalar within(const Scalar& bound, DType dtype) {
  if (is_floating(dtype))
    return is_float8(dtype) ? std::clamp(bound.real(), finfo(dtype).min, finfo(dtype).max) : bound;
  if (bound.real() > highest_of(dtype).real()) return highest_of(dtype);
  return bound.real() < lowest_of(dtype).real() ? lowest_of(dtype) : bound;
}

Value replace_special(Value x, const Values& replacements) {
  return ir::select(
      ir::isnan(x), replacements[0],
      ir::select(ir::isinf(x), ir::select(x > 0, replacements[1], replacements[2]), x));
}

/// Whether one operand is an array of integers, and the other a float.
bool mixes_kinds(const Operand& a, const Operand& b) {
  const auto meets_floats = [](const Operand& x, const Operand& other) {
    return x.tensor() != nullptr && is_integer(x.tensor()->dtype()) &&
           (other.tensor() != nullptr ? is_floating(other.tensor()->dtype())
                                      : other.scalar().kind() >= Scalar::Kind::kReal);
  };
  return meets_floats(a, b) || meets_floats(b, a);
}

/// `isclose` for integers and floats. It uses `subtract`, which keeps digits of the integers that
/// converting them first would lose.
Tensor integers_close_to_floats(const Operand& a, const Operand& b, const CloseOptions& options) {
  const Tensor x = a.tensor() != nullptr ? widened(*a.tensor()) : Tensor();
  const Tensor y = b.tensor() != nullptr ? widened(*b.tensor()) : Tensor();
  const Tensor gap =
      abs(subtract(a.tensor() != nullptr ? Operand(x) : a, b.tensor() != nullptr ? Operand(y) : b));
  const Tensor is_near =
      b.tensor() != nullptr
          ? gap <= fma(abs(is_floating(y.dtype()) ? y : converted(y, gap.dtype())), options.rtol,
                       options.atol)
          : gap <= options.atol + options.rtol * std::abs(b.scalar().complex());
  return logical_and(is_near, isfinite(gap), {options.out});
}

/// Promotes the operands of `isclose`. A scalar is rounded to an array's narrow float dtype only if
/// that does not make it 0 or infinite.
std::pair<Tensor, Tensor> operands_to_compare(const Operand& a, const Operand& b) {
  const Tensor* const array = a.tensor() != nullptr ? a.tensor() : b.tensor();
  const Operand& other = array == a.tensor() ? b : a;
  if (array == nullptr || other.tensor() != nullptr || !is_narrow_float(array->dtype()) ||
      !takes_neighbor(array->dtype(), other.scalar()))
    return promote_operands("isclose", a, b);
  const Tensor elements = widened(*array);
  const Tensor number =
      full({}, neighbor_of(other.scalar(), array->dtype()).value, same_kind(elements));
  return array == a.tensor() ? std::pair(elements, number) : std::pair(number, elements);
}

}  // namespace

Tensor clip(const Tensor& x, const std::optional<Operand>& min, const std::optional<Operand>& max,
            const OutOptions& options) {
  const DType dtype = x.dtype();
  std::array<Tensor, 2> arrays;
  const auto bound = [&](const std::optional<Operand>& given, const Scalar& end,
                         Tensor& array) -> Operand {
    if (!given) return within(end, real_dtype(dtype));
    if (given->tensor() == nullptr) {
      check_same_kind("clip", promote(dtype, given->scalar().kind()), dtype);
      return within(given->scalar(), real_dtype(dtype));
    }
    check_same_kind("clip", given->tensor()->dtype(), dtype);
    array = *given->tensor();
    // Rounding a float bound to `dtype` does not change the result, but casting an integer bound
    // could wrap, so it is clipped first.
    if (is_integer(dtype) && is_integer(array.dtype()) && array.dtype() != dtype)
      array = clip(array, Operand(lowest_of(dtype)), Operand(highest_of(dtype)));
    return array = astype(array, dtype, {.copy = false});
  };
  const std::array<Operand, 3> operands{x, bound(min, lowest_of(real_dtype(dtype)), arrays[0]),
                                        bound(max, highest_of(real_dtype(dtype)), arrays[1])};
  return apply_elementwise(kClip, operands, out_of(options));
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  if (mask.dtype() != bool_) fail<TypeError>("masked_fill: the mask is {}, not bool", mask.dtype());
  if (!broadcasts_to(mask.shape(), x.shape())) {
    fail<ValueError>("masked_fill: a mask of shape {} does not fit shape {}", mask.shape(),
                     x.shape());
  }
  if (value.tensor() == nullptr && promote(x.dtype(), value.scalar().kind()) == x.dtype())
    return where(mask, value, x);
  return where(mask, as_values_for("masked_fill", x, value, x.shape()), x);
}

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  static MemoTable<ir::Formula> formulas;
  const DType dtype = x.dtype();
  const Tensor* out = options.out ? &*options.out : nullptr;
  if (!is_floating(dtype)) return where(true, x, x, {options.out});
  const DType part = real_dtype(compute_dtype(dtype));
  const ir::Formula& formula = formulas.get(MemoKey(dtype), [&] {
    return ir::make_formula("nan_to_num", {part, part, part, dtype}, [&](const Values& v) {
      const Value z = ir::cast(v[3], compute_dtype(dtype));
      const Value real = replace_special(ir::real(z), v);
      return Values{is_complex(dtype) ? ir::complex(real, replace_special(ir::imag(z), v))
                                      : ir::cast(real, dtype)};
    });
  });
  MapAttributes map{&formula, x.shape()};
  for (const double value : {options.nan, options.posinf.value_or(finfo(dtype).max),
                             options.neginf.value_or(finfo(dtype).min)}) {
    map.arguments.push_back(MapArgument::value(encode("nan_to_num", value, part)));
  }
  map.arguments.push_back(MapArgument::tensor());
  if (out != nullptr) check_out("nan_to_num", x.shape(), dtype, *out);
  return apply_map("nan_to_num", map, {&x, 1}, out);
}

Tensor isclose(const Operand& a, const Operand& b, const CloseOptions& options) {
  static MemoTable<ir::Formula> formulas;
  if (mixes_kinds(a, b)) return integers_close_to_floats(a, b, options);
  auto [x, y] = operands_to_compare(a, b);
  const DType work = is_floating(x.dtype()) ? compute_dtype(x.dtype()) : default_dtype();
  const DType real = real_dtype(work);
  const ir::Formula& formula = formulas.get(MemoKey(x.dtype(), work), [&] {
    return ir::make_formula(
        "isclose", {x.dtype(), x.dtype(), real, real, bool_}, [&](const Values& v) {
          const Value p = ir::cast(v[0], work);
          const Value q = ir::cast(v[1], work);
          // The difference of integers is taken before they are rounded.
          const Value gap =
              is_integer(v[0].type()) ? ir::cast(integer_gap(v[0], v[1]), work) : ir::abs(p - q);
          const Value is_near = ir::select(ir::isfinite(p) & ir::isfinite(q),
                                           gap <= v[3] + v[2] * ir::abs(q), p == q);
          return Values{is_near | (v[4] & ir::isnan(p) & ir::isnan(q))};
        });
  });
  const MapAttributes map{&formula,
                          broadcast_shapes(x.shape(), y.shape()),
                          {MapArgument::tensor(), MapArgument::tensor(),
                           MapArgument::value(encode("isclose", options.rtol, real)),
                           MapArgument::value(encode("isclose", options.atol, real)),
                           MapArgument::value(ElementBits::of(options.equal_nan))}};
  if (options.out) check_out("isclose", map.shape, bool_, *options.out);
  return apply_map("isclose", map, {{x, y}}, options.out ? &*options.out : nullptr);
}

bool allclose(const Operand& a, const Operand& b, const CloseOptions& options) {
  const Tensor answer = all(isclose(a, b, options));
  require_readable("allclose", answer, "all(isclose(a, b)) gives an array");
  return answer.item<bool>();
}

}  // namespace numweft
