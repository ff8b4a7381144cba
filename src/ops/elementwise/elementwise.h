#pragma once

// An elementwise function is one record. Its C++ function and its Python binding follow from it.

#include <span>
#include <string_view>
#include <type_traits>

#include "ir/arithmetic.h"
#include "numweft/elementwise.h"

namespace numweft {

/// What the operands' common dtype may be.
enum class Dtypes : uint8_t {
  kAll,
  /// All but bool.
  kNumeric,
  /// All but complex.
  kOrdered,
  /// All but bool and complex.
  kReal,
  kInteger,
  kIntegerOrBool,
  /// Anything, which becomes bool.
  kLogical,
  /// Bools and integers become the default float.
  kFloating,
  /// Like kFloating, but complex dtypes are refused.
  kRealFloating,
};

/// A formula of one to four values, which have the dtype that arithmetic happens in.
class ElementFormula {
 public:
  template <class Lambda>
  constexpr ElementFormula(Lambda /*stateless*/) {
    using ir::Value;
    if constexpr (std::is_invocable_v<Lambda, Value>) {
      arity_ = 1;
      call_ = [](const ir::Values& x) { return Lambda()(x[0]); };
    } else if constexpr (std::is_invocable_v<Lambda, Value, Value>) {
      arity_ = 2;
      call_ = [](const ir::Values& x) { return Lambda()(x[0], x[1]); };
    } else if constexpr (std::is_invocable_v<Lambda, Value, Value, Value>) {
      arity_ = 3;
      call_ = [](const ir::Values& x) { return Lambda()(x[0], x[1], x[2]); };
    } else {
      arity_ = 4;
      call_ = [](const ir::Values& x) { return Lambda()(x[0], x[1], x[2], x[3]); };
    }
  }

  int arity() const { return arity_; }
  ir::Value operator()(const ir::Values& operands) const { return call_(operands); }

 private:
  int arity_ = 0;
  ir::Value (*call_)(const ir::Values&) = nullptr;
};

/// The derivatives of such a formula: a Value for one operand, or Values for several.
class ElementPartials {
 public:
  ElementPartials() = default;
  template <class Lambda>
  constexpr ElementPartials(Lambda /*stateless*/) {
    using ir::Value;
    if constexpr (std::is_invocable_v<Lambda, Value>) {
      partials_ = [](const ir::Values& x) { return ir::Values{Lambda()(x[0])}; };
    } else if constexpr (std::is_invocable_v<Lambda, Value, Value>) {
      partials_ = [](const ir::Values& x) { return Lambda()(x[0], x[1]); };
    } else {
      partials_ = [](const ir::Values& x) { return Lambda()(x[0], x[1], x[2]); };
    }
  }

  /// Attaches these derivatives, if there are any, to `value`, which is the function's result at
  /// `operands`.
  ir::Value attach(ir::Value value, const ir::Values& operands) const {
    return partials_ != nullptr ? ir::with_derivative(value, operands, partials_) : value;
  }

 private:
  ir::Partials partials_ = nullptr;
};

struct Elementwise {
  std::string_view name;
  /// The namespace below numweft, or empty.
  std::string_view area{};
  std::string_view doc;
  Dtypes dtypes;
  /// The function's formula. For narrow float operands, a float32 result is rounded back to their
  /// dtype.
  ElementFormula value;
  /// A custom derivative. Without one, the chain rule is applied to `value`. That is right unless
  /// the formula is an approximation, manipulates bits, or uses `select` at a point where the
  /// function is smooth.
  ElementPartials derivative{};
  /// Whether the first operand is a condition, which becomes bool and takes no part in promotion.
  bool has_condition = false;
  /// Whether the formula takes narrow floats as they are.
  bool takes_narrow_floats = false;
  /// Whether the function is a comparison. Integers are then compared with floats exactly, without
  /// being rounded first.
  bool compares = false;
  /// The formula for double-double operands, each the sum of a high and a low float32. A device
  /// without float64 uses it where integers meet floats. Without it, the integers are rounded to
  /// float32 first.
  ir::Value (*in_pairs)(const ir::Values& high, const ir::Values& low) = nullptr;
  /// May return the record of a cheaper function that gives the same result for these operands.
  const Elementwise* (*shortcut)(std::span<const Operand> operands) = nullptr;
};

/// Makes a record that is not registered for automatic binding. It is for functions that have
/// parameters besides their operands, and so are bound by hand.
constexpr Elementwise unlisted(std::string_view name, ElementFormula value,
                               ElementPartials derivative = {}) {
  return {.name = name,
          .doc = "",
          .dtypes = Dtypes::kRealFloating,
          .value = value,
          .derivative = derivative};
}

Tensor apply_elementwise(const Elementwise& record, std::span<const Operand> operands,
                         const Tensor* out = nullptr);

inline const Tensor* out_of(const OutOptions& options) {
  return options.out ? &*options.out : nullptr;
}

/// Lists a record in `detail::elementwise_functions()`.
bool register_elementwise(const Elementwise& record);

}  // namespace numweft

// Each defines the function that a public header declares, from the fields of its record.
#define NUMWEFT_RECORD(function, ...)                                      \
  constexpr Elementwise function##_record{.name = #function, __VA_ARGS__}; \
  [[maybe_unused]] const bool function##_listed = register_elementwise(function##_record)
#define NUMWEFT_DEFINE_UNARY(function, ...)                                       \
  NUMWEFT_RECORD(function, __VA_ARGS__);                                          \
  Tensor function(const Tensor& x, const OutOptions& options) {                   \
    return apply_elementwise(function##_record, {{Operand(x)}}, out_of(options)); \
  }                                                                               \
  static_assert(true)
#define NUMWEFT_DEFINE_BINARY(function, ...)                                         \
  NUMWEFT_RECORD(function, __VA_ARGS__);                                             \
  Tensor function(const Operand& x1, const Operand& x2, const OutOptions& options) { \
    return apply_elementwise(function##_record, {{x1, x2}}, out_of(options));        \
  }                                                                                  \
  static_assert(true)
#define NUMWEFT_DEFINE_TERNARY(function, ...)                                     \
  NUMWEFT_RECORD(function, __VA_ARGS__);                                          \
  Tensor function(const Operand& x1, const Operand& x2, const Operand& x3,        \
                  const OutOptions& options) {                                    \
    return apply_elementwise(function##_record, {{x1, x2, x3}}, out_of(options)); \
  }                                                                               \
  static_assert(true)
