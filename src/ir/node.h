#pragma once

// The kernel language is a list of typed nodes, each of which names earlier ones. A formula uses
// the pure nodes alone; a GPU kernel adds memory and structured control flow.

#include <cstdint>
#include <string_view>
#include <vector>

#include "numweft/core/dtype.h"

namespace numweft::ir {

enum class Op : uint8_t {
  kConstant,  // immediate: the bits
  kInput,     // immediate: which input of a formula, or which argument of a kernel

  /// Between bool, integers, float32 and float64, and between float32 and the 16-bit floats.
  /// A float that becomes an integer must be in range.
  kCast,
  kBitcast,
  kSelect,

  // The only nodes that look inside a complex value.
  kComplex,
  kReal,
  kImag,

  // Integers wrap. Integer division truncates, and its caller rules out 0 and overflow.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRemainder,     // integers
  kMultiplyHigh,  // uint32
  kFma,           // floats; nothing else fuses a multiply with an add
  kNegate,        // floats
  kMinimum,       // propagates NaN, as kMaximum does
  kMaximum,

  // Bools and integers. A shift's count is below the width.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,

  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,

  kFunction,  // immediate: a Function of float32 or float64

  // Only formulas over rows have these. Their values are the same all along a row.
  kRowSum,
  kRowMax,
  kUniform,  // (value) promises that the value is the same all along a row

  /// (value, operands...) immediate: the Partials that give the value's derivative. Only
  /// differentiation sees this node; formulas for back ends have the bare value.
  kCustomDerivative,

  kRepeat,  // (state..., other values...) immediate: the Repetition
  kResult,  // (repeat) immediate: which value of its last state

  // Only GPU kernels have the remaining nodes.
  kThread,
  kGroup,
  kLane,  // (load) immediate: which of its elements

  // From here on, two equal nodes may differ in value, so they are never merged.
  kShuffle,   // (uint32) immediate: the XOR mask from this lane to the source lane
  kShared,    // immediate: the length of the array
  kLoad,      // (memory, index) immediate: how many adjacent elements
  kVariable,  // (initial value)
  kRead,      // (variable)

  // From here on, nodes have effects, so they are never dropped.
  kStore,      // (memory, index, values...)
  kAtomicAdd,  // (shared memory, index, int32)
  kAssign,     // (variable, value)
  kBarrier,    // immediate: 1 if it orders accesses to buffers too
  kIf,         // (condition)
  kElse,
  kLoop,  // (begin, end, step) immediate: how far to unroll; its value is the counter
  kBreak,
  kEnd,
};

/// As the immediate of a minimum, a maximum or a negation, this allows a zero result to have either
/// sign.
inline constexpr uint64_t kEitherZero = 1;

constexpr bool reduces_row(Op op) { return op == Op::kRowSum || op == Op::kRowMax; }
constexpr bool is_pure(Op op) { return op < Op::kShared; }
constexpr bool has_effect(Op op) { return op >= Op::kStore; }

/// The operator of a binary node, which C++ and WGSL spell alike. For a minimum or a maximum, the
/// comparison that picks the first.
constexpr std::string_view symbol_of(Op op) {
  switch (op) {
    case Op::kAdd: return "+";
    case Op::kSubtract: return "-";
    case Op::kMultiply: return "*";
    case Op::kDivide: return "/";
    case Op::kRemainder: return "%";
    case Op::kAnd: return "&";
    case Op::kOr: return "|";
    case Op::kXor: return "^";
    case Op::kShiftLeft: return "<<";
    case Op::kShiftRight: return ">>";
    case Op::kEqual: return "==";
    case Op::kNotEqual: return "!=";
    case Op::kLess:
    case Op::kMinimum: return "<";
    case Op::kMaximum: return ">";
    default: return "<=";
  }
}

/// The binary operations that scans and scatters can combine values with.
enum class Fold : uint8_t { kSum, kProduct, kMaximum, kMinimum };

// The named functions, as C's mathematics library spells them. The exact ones are instructions
// on every device. The others carry the accuracy that the CPU asks of SLEEF: u10 is 1 ULP.
// clang-format off
#define NUMWEFT_EXACT_FUNCTIONS(X) X(fabs) X(sqrt) X(floor) X(ceil) X(trunc) X(rint)
#define NUMWEFT_UNARY_FUNCTIONS(X)                                                             \
  X(exp, u10) X(exp2, u10) X(expm1, u10) X(log, u10) X(log2, u10) X(log10, u10) X(log1p, u10)  \
  X(cbrt, u10) X(sin, u10) X(cos, u10) X(tan, u10) X(asin, u10) X(acos, u10) X(atan, u10)      \
  X(tanh, u10) X(erfc, u15)
#define NUMWEFT_BINARY_FUNCTIONS(X) X(hypot, u05) X(atan2, u10) X(pow, u10) X(fmod, )
// clang-format on
#define NUMWEFT_FUNCTIONS(X) \
  NUMWEFT_EXACT_FUNCTIONS(X) NUMWEFT_UNARY_FUNCTIONS(X) NUMWEFT_BINARY_FUNCTIONS(X)

#define NUMWEFT_ENUMERATOR(name, ...) name,
enum class Function : uint8_t { NUMWEFT_FUNCTIONS(NUMWEFT_ENUMERATOR) };
#undef NUMWEFT_ENUMERATOR

constexpr std::string_view name_of(Function function) {
#define NUMWEFT_NAME(name, ...) #name,
  constexpr std::string_view kNames[] = {NUMWEFT_FUNCTIONS(NUMWEFT_NAME)};
#undef NUMWEFT_NAME
  return kNames[static_cast<int>(function)];
}

struct Node {
  Op op;
  /// The type of the node's value or, for a buffer or a shared array, of its elements.
  DType type = bool_;
  /// Positions of earlier nodes.
  std::vector<int> args{};
  uint64_t immediate = 0;

  friend auto operator<=>(const Node&, const Node&) = default;
};

using Nodes = std::vector<Node>;

}  // namespace numweft::ir
