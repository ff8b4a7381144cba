#pragma once

// Most special functions magnify the rounding of their steps. So on a device that is fast at
// float64, their narrower arguments are computed in that.

#include "core/backend.h"
#include "numweft/special.h"
#include "ops/elementwise/elementwise.h"
#include "special/formulas.h"

namespace numweft::special {

template <auto kFormula, bool kWidens>
struct Evaluated {
  template <class... Rest>
    requires std::is_invocable_v<decltype(kFormula), ir::Value, Rest...>
  ir::Value operator()(ir::Value first, Rest... rest) const {
    const DType work = kWidens ? float64 : first.type();
    const ir::Value result = kFormula(ir::cast(first, work), ir::cast(rest, work)...);
    return ir::cast(result, is_complex(result.type()) ? complex_dtype(first.type()) : first.type());
  }
};

enum class Widening : uint8_t {
  kWhereFast,
  /// For series that can cancel so much that in float32 they give up, and return NaN.
  kWherePossible,
};

template <const Elementwise& kWidened, Widening kWhere = Widening::kWhereFast>
const Elementwise* widened(std::span<const Operand> operands) {
  const auto array = std::ranges::find_if(operands, &Operand::tensor);
  if (array == operands.end()) return nullptr;
  const Backend& backend = backend_of(*array->tensor());
  const bool widens = kWhere == Widening::kWhereFast ? backend.capabilities().has_fast_float64
                                                     : backend.holds(float64);
  return widens ? &kWidened : nullptr;
}

}  // namespace numweft::special

/// `define` is one of the macros that define a function from its record. A `Widening` may follow.
#define NUMWEFT_SPECIAL(define, function, text, ...)                                        \
  constexpr Elementwise function##_widened{.name = #function,                               \
                                           .doc = "",                                       \
                                           .dtypes = Dtypes::kRealFloating,                 \
                                           .value = Evaluated<formulas::function, true>()}; \
  define(function, .area = "special", .doc = (text), .dtypes = Dtypes::kRealFloating,       \
         .value = Evaluated<formulas::function, false>(),                                   \
         .shortcut = widened<function##_widened __VA_OPT__(, ) __VA_ARGS__>)

/// For one of the results of the public function `whole`.
#define NUMWEFT_SPECIAL_PART(whole, function)                                                \
  constexpr Elementwise function##_widened{.name = #whole,                                   \
                                           .doc = "",                                        \
                                           .dtypes = Dtypes::kRealFloating,                  \
                                           .value = Evaluated<formulas::function, true>()};  \
  constexpr Elementwise function##_record {                                                  \
    .name = #whole, .doc = "", .dtypes = Dtypes::kRealFloating,                              \
    .value = Evaluated<formulas::function, false>(), .shortcut = widened<function##_widened> \
  }
