// The keywords that NumPy adds to the standard's elementwise functions.

#include <cmath>

#include "base/errors.h"
#include "core/dtypes.h"
#include "numweft/core/bindings.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/elementwise.h"

namespace numweft {
namespace {

/// Rounds to the nearest multiple of 10 ** digits, in exact integer arithmetic.
Tensor round_integers(const Tensor& x, int64_t digits) {
  if (digits > 18) fail<ValueError>("round: integers have no place for {} decimals", -digits);
  int64_t unit = 1;
  for (int64_t i = 0; i < digits; ++i) unit *= 10;
  const Tensor wide = astype(x, x.dtype() == uint64 ? uint64 : int64, {.copy = false});
  const Tensor quotient = floor_divide(wide, unit);
  // Round half to even: a tie goes up only if the quotient is odd.
  const Tensor goes_up = greater(wide % unit + quotient % 2, unit / 2);
  return ((quotient + goes_up.astype(wide.dtype())) * unit).astype(x.dtype());
}

// clang-format off
/// A number that overflows when it is scaled has no such decimals to lose.
constexpr Elementwise kRoundScaled{.name = "round", .doc = "", .dtypes = Dtypes::kFloating,
    .value = [](ir::Value x, ir::Value scale) {
      const auto of_part = [factor = ir::real(scale)](ir::Value part) {
        const ir::Value rounded = ir::rint(part * factor) / factor;
        return ir::select(ir::isfinite(rounded), rounded, part);
      };
      return is_complex(x.type()) ? ir::complex(of_part(ir::real(x)), of_part(ir::imag(x))) : of_part(x);
    }};
// clang-format on

Tensor round_floats(const Tensor& x, int64_t decimals) {
  const Tensor wide = astype(x, compute_dtype(x.dtype()), {.copy = false});
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  if (decimals < 0) {
    const Tensor units = round(wide / scale);
    return astype(scale > finfo(wide.dtype()).max ? units : units * scale, x.dtype(), {false});
  }
  return astype(apply_elementwise(kRoundScaled, {{wide, scale}}), x.dtype(), {.copy = false});
}

}  // namespace

Tensor detail::round_to(const Tensor& x, int64_t decimals, const std::optional<Tensor>& out) {
  const bool has_fractions = is_floating(x.dtype());
  if (decimals == 0 || (decimals > 0 && !has_fractions)) return round(x, {out});
  const Tensor result = has_fractions ? round_floats(x, decimals)
                                      : round_integers(x, -std::max(decimals, -INT64_MAX));
  if (out) copyto(*out, result);
  return out.value_or(result);
}

Tensor detail::apply_ufunc(const ElementwiseFunction& function, std::span<const Operand> operands,
                           const UfuncOptions& options) {
  Tensors arrays;
  arrays.reserve(operands.size());
  std::vector<Operand> prepared(operands.begin(), operands.end());
  for (Operand& operand : prepared) {
    if (operand.tensor() == nullptr) continue;
    Tensor x = *operand.tensor();
    if (options.dtype) {
      check_same_kind(function.name, x.dtype(), *options.dtype);
      x = astype(x, *options.dtype, {.copy = false});
    }
    // Replace the masked-out elements with 1, so that a value such as a divisor of 0 cannot put NaN
    // into a gradient.
    if (options.where && is_floating(x.dtype())) x = where(*options.where, x, 1);
    operand = arrays.emplace_back(std::move(x));
  }
  Tensor result = function(prepared, nullptr);
  if (options.dtype && result.dtype() != *options.dtype) {
    fail<TypeError>("{}: operands of {} give {}; cast the result with astype", function.name,
                    *options.dtype, result.dtype());
  }
  if (!options.out) return options.where ? where(*options.where, result, false) : result;
  const Tensor& out = *options.out;
  check_same_kind(function.name, result.dtype(), out.dtype());
  result = astype(result, out.dtype(), {.copy = false});
  if (options.where) return where(*options.where, result, out, {out});
  copyto(out, result);
  return out;
}

}  // namespace numweft
