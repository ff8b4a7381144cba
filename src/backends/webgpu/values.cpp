#include "backends/webgpu/values.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/dtypes.h"
#include "ir/fma_kinds.h"
#include "ir/rough_reciprocal.h"

namespace numweft::webgpu {
namespace {

using ir::Op;

bool is_wide_float(DType dtype) { return dtype == float32 || dtype == float64; }

/// The prelude's version of a function for this float type.
std::string helper(std::string_view name, DType dtype) {
  return fmt::format("{}{}", name, dtype == float64 ? "_f64" : "");
}

/// Brings an integer of the holding type back into the range of a narrow dtype.
std::string wrapped(DType dtype, const std::string& value) {
  if (!is_integer(dtype) || itemsize(dtype) >= 4) return value;
  return fmt::format("extractBits({}, 0u, {}u)", value, bit_width(dtype));
}

std::string reinterpreted(DType from, DType to, const std::string& value) {
  return type_name(from) == type_name(to) ? value
                                          : fmt::format("bitcast<{}>({})", type_name(to), value);
}

std::string constant(DType dtype, uint64_t bits) {
  if (dtype == bool_) return bits != 0 ? "true" : "false";
  if (dtype == float32) {
    // A compiler refuses a constant that is not finite, and would simplify sums and products with
    // 0.
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(bits));
    return std::isnormal(value) ? fmt::format("f32({:.9e})", value)
                                : fmt::format("opaque({}u)", bits);
  }
  if (dtype == float64) {
    const auto value = std::bit_cast<double>(bits);
    return std::isnormal(value) ? fmt::format("{:.17e}lf", value)
                                : fmt::format("opaque_f64({}lu)", bits);
  }
  if (!is_signed_integer(dtype))
    return fmt::format("{}{}", bits, itemsize(dtype) == 8 ? "lu" : "u");
  const int unused = 64 - bit_width(dtype);
  const int64_t value = static_cast<int64_t>(bits << unused) >> unused;
  return value == INT64_MIN ? "(-9223372036854775807li - 1li)"
                            : fmt::format("{}({})", type_name(dtype), value);
}

std::string cast(DType from, DType to, const std::string& x) {
  if (is_half(to)) return fmt::format("narrow_to_{}({})", to, x);
  if (is_half(from)) return fmt::format("widen_{}({})", from, x);
  // A compiler that knows a factor to be 0 or 1 turns the product into a select, which loses NaN.
  if (is_wide_float(to))
    return fixed(to, fmt::format("{}({})", type_name(to), from == bool_ ? "u32(" + x + ")" : x));
  if (from == bool_) return fmt::format("{}(u32({}))", type_name(to), x);
  // Widening extends by the sign of the source.
  if (is_integer(from) && is_integer(to) && itemsize(to) == 8) {
    return fmt::format("bitcast<{}>({}({}))", type_name(to),
                       is_signed_integer(from) ? "i64" : "u64", x);
  }
  return wrapped(to, fmt::format("{}({})", type_name(to), x));
}

std::string_view function_name(ir::Function function) {
  using enum ir::Function;
  if (function == fabs) return "magnitude";
  return function == rint ? "round" : name_of(function);
}

/// The prelude's function for a float operation. Compilers assume no NaN and reassociate freely, so
/// these work on the bits.
std::string_view careful_name(Op op) {
  switch (op) {
    case Op::kAdd: return "add";
    case Op::kSubtract: return "subtract";
    case Op::kDivide: return "divide";
    case Op::kMinimum: return "minimum";
    case Op::kMaximum: return "maximum";
    case Op::kEqual: return "is_equal";
    case Op::kNotEqual: return "!is_equal";
    case Op::kLess: return "is_less";
    case Op::kLessEqual: return "is_less_or_equal";
    case Op::kNegate: return "negate";
    default: return "";
  }
}

std::string binary(Op op, DType type, const std::string& a, const std::string& b) {
  const bool is_ordering = op == Op::kLess || op == Op::kLessEqual;
  if (type == bool_ && is_ordering)
    return fmt::format("u32({}) {} u32({})", a, ir::symbol_of(op), b);
  if (type == bool_ && op != Op::kEqual) {
    const bool is_and = op == Op::kAnd || op == Op::kMinimum;
    return fmt::format("{} {} {}", a,
                       is_and                                ? "&"
                       : op == Op::kOr || op == Op::kMaximum ? "|"
                                                             : "!=",
                       b);
  }
  if (op == Op::kMinimum || op == Op::kMaximum)
    return fmt::format("{}({}, {})", op == Op::kMinimum ? "min" : "max", a, b);
  // Vulkan leaves the remainder of a negative number undefined, and NVIDIA's is unsigned.
  if (op == Op::kRemainder && is_signed_integer(type))
    return fmt::format("{0} - {0} / {1} * {1}", a, b);
  const bool shifts = op == Op::kShiftLeft || op == Op::kShiftRight;
  const std::string text =
      fmt::format("{} {} {}", a, ir::symbol_of(op), shifts ? "u32(" + b + ")" : b);
  return is_ordering || op == Op::kEqual || op == Op::kNotEqual ? text : wrapped(type, text);
}

/// The rank of +infinity. A float32's rank is the bits of its magnitude, with its sign.
constexpr int64_t kHighestRank = 0x7F800000;

/// Whether `x` is a number whose rank is from `low` to `high`.
std::string has_rank_between(const std::string& x, int64_t low, int64_t high) {
  constexpr int64_t kSign = 0x80000000;
  std::vector<std::string> tests;
  const auto test = [&](int64_t first, int64_t last) {
    if (first <= last) tests.push_back(fmt::format("has_bits({}, {}u, {}u)", x, first, last));
  };
  test(std::max<int64_t>(low, 0), high);
  test(kSign + std::max<int64_t>(-high, 0), kSign - low);
  return tests.empty() ? "false" : fmt::format("({})", fmt::join(tests, " | "));
}

}  // namespace

std::optional<std::string> print_against_constant(const ir::Node& node, const ir::Nodes& nodes,
                                                  std::span<const std::string> args) {
  if (args.size() != 2 || nodes[node.args[0]].type != float32) return std::nullopt;
  const bool is_first = nodes[node.args[0]].op == Op::kConstant;
  const ir::Node& known = nodes[node.args[is_first ? 0 : 1]];
  const auto magnitude = static_cast<int64_t>(known.immediate & 0x7FFFFFFF);
  if (known.op != Op::kConstant || magnitude > kHighestRank) return std::nullopt;
  const int64_t rank = (known.immediate >> 31 & 1) != 0 ? -magnitude : magnitude;
  const std::string& x = args[is_first ? 1 : 0];
  // Whether the first operand is less than the second, or greater, by at least `gap` ranks.
  const auto ordered = [&](bool is_less, int gap) {
    return is_less == is_first ? has_rank_between(x, rank + gap, kHighestRank)
                               : has_rank_between(x, -kHighestRank, rank - gap);
  };
  // The first operand wins if it is NaN, and the second if they are equal.
  const auto extreme = [&](bool is_minimum) {
    return fmt::format("choose({}, {}, {}{})", args[1], args[0], is_first ? "" : "!",
                       is_first ? ordered(is_minimum, 1) : ordered(!is_minimum, 0));
  };
  switch (node.op) {
    case Op::kEqual: return has_rank_between(x, rank, rank);
    case Op::kNotEqual: return "!" + has_rank_between(x, rank, rank);
    case Op::kLess: return ordered(true, 1);
    case Op::kLessEqual: return ordered(true, 0);
    case Op::kMinimum: return extreme(true);
    case Op::kMaximum: return extreme(false);
    default: return std::nullopt;
  }
}

std::string_view type_name(DType dtype) {
  if (dtype == bool_) return "bool";
  if (dtype == float32) return "f32";
  if (dtype == float64) return "f64";
  if (is_complex(dtype)) return dtype == complex64 ? "vec2<f32>" : "vec2<f64>";
  if (itemsize(dtype) == 8) return dtype == int64 ? "i64" : "u64";
  return is_signed_integer(dtype) ? "i32" : "u32";
}

std::string from_words(DType dtype, std::span<const std::string> words) {
  const std::string& low = words[0];
  if (dtype == bool_) return fmt::format("(({} & 255u) != 0u)", low);
  if (is_complex(dtype)) {
    const DType part = real_dtype(dtype);
    return fmt::format("vec2({}, {})", from_words(part, words),
                       from_words(part, words.subspan(itemsize(part) / 4)));
  }
  if (itemsize(dtype) == 8)
    return fmt::format("bitcast<{}>(u64({}) | (u64({}) << 32u))", type_name(dtype), low, words[1]);
  if (is_narrow_float(dtype)) return wrapped(unsigned_of_size(itemsize(dtype)), low);
  return wrapped(dtype, reinterpreted(uint32, dtype, low));
}

std::string to_word(DType dtype, const std::string& value, int word) {
  if (dtype == bool_) return fmt::format("u32({})", value);
  if (is_complex(dtype)) {
    const int in_part = itemsize(dtype) / 8;
    return to_word(real_dtype(dtype), fmt::format("{}[{}]", value, word / in_part), word % in_part);
  }
  if (itemsize(dtype) == 8) return fmt::format("u32(bitcast<u64>({}) >> {}u)", value, 32 * word);
  const std::string bits = reinterpreted(dtype, uint32, value);
  return is_signed_integer(dtype) ? wrapped(unsigned_of_size(itemsize(dtype)), bits) : bits;
}

std::string fixed(DType dtype, const std::string& value) {
  return fmt::format("{}({})", helper("fixed", dtype), value);
}

std::string print_expression(const ir::Node& node, DType operand,
                             std::span<const std::string> args) {
  if (node.op == Op::kNegate && node.immediate == ir::kEitherZero) return "-" + args[0];
  if (node.op == Op::kDivide && node.immediate == ir::kRoughReciprocal && operand == float32)
    return fixed(float32, fmt::format("1.0 / {}", args[1]));
  if (is_wide_float(operand) && !careful_name(node.op).empty()) {
    return fmt::format("{}({})", helper(careful_name(node.op), operand), fmt::join(args, ", "));
  }
  switch (node.op) {
    case Op::kConstant: return constant(node.type, node.immediate);
    case Op::kCast: return cast(operand, node.type, args[0]);
    case Op::kBitcast:
      return itemsize(node.type) == 8
                 ? reinterpreted(operand, node.type, args[0])
                 : from_words(node.type, std::array{to_word(operand, args[0])});
    case Op::kSelect:
      // A choice between floats may be rewritten as a minimum or a product, and lose NaN or a sign.
      return fmt::format("{}({}, {}, {})",
                         is_wide_float(node.type) ? helper("choose", node.type) : "select", args[2],
                         args[1], args[0]);
    case Op::kComplex: return fmt::format("vec2({}, {})", args[0], args[1]);
    case Op::kReal: return args[0] + ".x";
    case Op::kImag: return args[0] + ".y";
    case Op::kMultiplyHigh: return fmt::format("u32((u64({}) * u64({})) >> 32u)", args[0], args[1]);
    case Op::kFma:
      if (node.immediate == ir::kDotOfBytes) {
        return fmt::format("dot4{}8Packed(u32({}), u32({})) + {}", node.type == int32 ? 'I' : 'U',
                           args[0], args[1], args[2]);
      }
      return fmt::format("{}({})", node.immediate == ir::kProductError ? "product_error" : "fma",
                         fmt::join(args, ", "));
    case Op::kFunction:
      return fmt::format("{}_{}({})", function_name(static_cast<ir::Function>(node.immediate)),
                         type_name(node.type), fmt::join(args, ", "));
    default: return binary(node.op, operand, args[0], args[1]);
  }
}

}  // namespace numweft::webgpu
