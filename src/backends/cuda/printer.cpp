#include "backends/cuda/printer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <locale>
#include <optional>

#include <fmt/ranges.h>

#include "base/errors.h"
#include "ir/fma_kinds.h"
#include "ir/repeat.h"
#include "ir/rough_reciprocal.h"

namespace numweft::cuda {
namespace {

using ir::Node;
using ir::Op;

/// Signed overflow is undefined in C++, so sums and products go through a wide unsigned type.
std::string_view wrapping_type(DType dtype) { return itemsize(dtype) == 8 ? "u64" : "u32"; }

/// Each node becomes a constant named after its position.
class Printer {
 public:
  explicit Printer(const ir::Kernel& kernel)
      : nodes_(kernel.nodes), hides_fmas_(kernel.is_hand_unrolled) {
    statements();
  }
  Printer(const ir::Nodes& nodes, DType epilogue_of) : nodes_(nodes), epilogue_of_(epilogue_of) {
    statements();
  }

  const std::string& text() const { return text_; }

  std::string name(int id) const {
    const Node& node = nodes_[id];
    return node.op == Op::kInput ? fmt::format("x{}", node.immediate) : fmt::format("v{}", id);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  std::string list(const std::vector<int>& ids, size_t first = 0) const {
    std::string joined;
    for (size_t i = first; i < ids.size(); ++i) joined += (i > first ? ", " : "") + name(ids[i]);
    return joined;
  }

  /// An index never overflows, so its constant part is added separately, where the compiler can
  /// fold it into the instruction's immediate offset.
  std::string address(const Node& access) const {
    const Node& index = nodes_[access.args[1]];
    if (index.op == Op::kAdd && nodes_[index.args[1]].op == Op::kConstant) {
      return fmt::format("{} + {} + {}", name(access.args[0]), name(index.args[0]),
                         name(index.args[1]));
    }
    return fmt::format("{} + {}", name(access.args[0]), name(access.args[1]));
  }

  void statements() {
    for (int id = 0; id < std::ssize(nodes_); ++id) statement(id);
  }

  void statement(int id) {
    const Node& node = nodes_[id];
    const std::string_view type = type_name(node.type);
    const auto arg = [&](int i) { return name(node.args[i]); };
    if (node.op == Op::kFma && node.type == float32 && hides_fmas_)
      return line("NUMWEFT_HIDDEN_FMA(v{}, {});", id, list(node.args));
    switch (node.op) {
      case Op::kInput: return;
      case Op::kShared:
        return line("__shared__ __align__(16) {} v{}[{}];", type, id, node.immediate);
      case Op::kLoad:
        return line("const auto v{} = load<{}>({});", id, node.immediate, address(node));
      case Op::kStore:
        return line("store<{}>({}, {{{{{}}}}});", node.args.size() - 2, address(node),
                    list(node.args, 2));
      case Op::kAtomicAdd:
        if (node.type == int64)
          return line("atomicAdd((u64*)({}), u64({}));", address(node), arg(2));
        return line("atomic{}({}, {});", node.immediate == ir::kAtomicMaximum ? "Max" : "Add",
                    address(node), arg(2));
      case Op::kVariable: return line("{} v{} = {};", type, id, arg(0));
      case Op::kAssign: return line("{} = {};", arg(0), arg(1));
      case Op::kBarrier: return line("__syncthreads();");
      case Op::kIf: return line("if ({}) {{", arg(0));
      case Op::kElse: return line("}} else {{");
      case Op::kLoop:
        return line("#pragma unroll {4}\nfor ({0} v{1} = {2}; v{1} < {3}; v{1} += {5}) {{", type,
                    id, arg(0), arg(1), node.immediate, arg(2));
      case Op::kBreak: return line("break;");
      case Op::kEnd: return line("}}");
      default: return line("const {} v{} = {};", type, id, expression(node));
    }
  }

  static std::string constant(const Node& node) {
    if (node.type == float32) return fmt::format("__uint_as_float({:#x}U)", node.immediate);
    if (node.type == float64) return fmt::format("__longlong_as_double({:#x}ULL)", node.immediate);
    return fmt::format("{}({}ULL)", type_name(node.type), node.immediate);
  }

  bool is_one(int id) const {
    return nodes_[id].op == Op::kConstant && nodes_[id].immediate == std::bit_cast<uint32_t>(1.0F);
  }

  /// A division in a GEMM epilogue uses shorter inline sequences. Few warps run the epilogue while
  /// the tensor cores wait, so each instruction counts.
  std::string quotient_in_epilogue(const Node& node) const {
    const std::string dividend = name(node.args[0]);
    const Node& divisor = nodes_[node.args[1]];
    if (is_half(*epilogue_of_) && divisor.op == Op::kAdd && is_one(divisor.args[1])) {
      const Node& power = nodes_[divisor.args[0]];
      if (power.op == Op::kFunction && power.immediate == static_cast<uint64_t>(ir::Function::exp))
        return fmt::format("{} * quick_sigmoid(-{})", dividend, name(power.args[0]));
    }
    return is_one(node.args[0])
               ? fmt::format("invert_in_line({})", name(node.args[1]))
               : fmt::format("divide_in_line({}, {})", dividend, name(node.args[1]));
  }

  std::string expression(const Node& node) const {
    const std::string_view type = type_name(node.type);
    const std::string a = node.args.empty() ? "" : name(node.args[0]);
    const std::string b = node.args.size() < 2 ? "" : name(node.args[1]);
    const std::string_view suffix = node.type == float32 ? "f" : "";
    if (node.op == Op::kDivide && node.immediate == ir::kRoughReciprocal)
      return fmt::format("rough_reciprocal({})", b);
    if (node.op == Op::kDivide && node.type == float32 && epilogue_of_)
      return quotient_in_epilogue(node);
    switch (node.op) {
      case Op::kConstant: return constant(node);
      case Op::kCast:
        if (is_half(node.type)) return fmt::format("narrow_to_{}({})", node.type, a);
        if (const DType from = nodes_[node.args[0]].type; is_half(from)) {
          return fmt::format("widen_{}({})", from, a);
        }
        return fmt::format("{}({})", type, a);
      case Op::kBitcast: return fmt::format("bit_cast<{}>({})", type, a);
      case Op::kSelect: return fmt::format("{} ? {} : {}", a, b, name(node.args[2]));
      case Op::kComplex: return fmt::format("{{{}, {}}}", a, b);
      case Op::kReal: return a + ".real";
      case Op::kImag: return a + ".imag";
      case Op::kMultiplyHigh: return fmt::format("__umulhi({}, {})", a, b);
      case Op::kFma:
        if (node.immediate == ir::kDotOfBytes) return fmt::format("__dp4a({})", list(node.args));
        return fmt::format("fma{}({})", suffix, list(node.args));
      case Op::kNegate: return "-" + a;
      case Op::kMinimum:
      case Op::kMaximum:
        if (node.type == float32 && node.immediate == ir::kEitherZero)
          return fmt::format("loose_{}imum({}, {})", node.op == Op::kMinimum ? "min" : "max", a, b);
        return fmt::format("({0} {1} {2}) | ({0} != {0}) ? {0} : {2}", a, symbol_of(node.op), b);
      case Op::kFunction:
        return fmt::format("{}{}({})", name_of(static_cast<ir::Function>(node.immediate)), suffix,
                           list(node.args));
      case Op::kShuffle: return fmt::format("__shfl_xor_sync(~0U, {}, {})", a, node.immediate);
      case Op::kThread: return "threadIdx.x";
      case Op::kGroup: return "group";
      case Op::kLane: return fmt::format("{}.lanes[{}]", a, node.immediate);
      case Op::kRead: return a;
      case Op::kAdd:
      case Op::kSubtract:
      case Op::kMultiply:
      case Op::kShiftLeft:
        if (is_integer(node.type)) {
          return fmt::format("{0}({1}) {2} {0}({3})", wrapping_type(node.type), a,
                             symbol_of(node.op), b);
        }
        [[fallthrough]];
      default: return fmt::format("{} {} {}", a, symbol_of(node.op), b);
    }
  }

  const ir::Nodes& nodes_;
  std::optional<DType> epilogue_of_;
  bool hides_fmas_ = false;
  std::string text_;
};

}  // namespace

std::string_view type_name(DType dtype) {
  constexpr std::array<std::string_view, kDTypeCount> kNames{"bool",
                                                             "i8",
                                                             "i16",
                                                             "i32",
                                                             "i64",
                                                             "u8",
                                                             "u16",
                                                             "u32",
                                                             "u64",
                                                             "u8",
                                                             "u8",
                                                             "u16",
                                                             "u16",
                                                             "float",
                                                             "double",
                                                             "Complex<float>",
                                                             "Complex<double>"};
  return kNames[static_cast<size_t>(dtype)];
}

std::string entry_name(const ir::Kernel& kernel) {
  const bool shares = std::ranges::any_of(
      kernel.nodes, [](const ir::Node& node) { return node.op == Op::kShared; });
  std::string name = (shares ? "numweft_" : "numweft_unshared_") + kernel.name;
  // A fused kernel is named after its steps, and a step's name may be any words for an error.
  std::ranges::replace_if(
      name, [](char c) { return !std::isalnum(c, std::locale::classic()); }, '_');
  return name;
}

namespace {

// No pointer is __restrict__: a result may be an input, and the read-only cache that it allows is
// not coherent with an earlier kernel that is still running.
std::string type_of(const ir::Parameter& parameter) {
  using enum ir::Parameter::Kind;
  return fmt::format("{}{}{}", parameter.kind == kReadBuffer ? "const " : "",
                     type_name(parameter.type), parameter.kind == kScalar ? "" : "*");
}

/// The second argument of `__launch_bounds__`. Without one, the assembler spills registers to fit
/// in one more block, as it does round the many constants of a float64 function. A kernel with
/// shuffles holds much else, and needs that thrift.
std::string resident_blocks(const ir::Kernel& kernel) {
  const auto is_wide_function = [](const Node& node) {
    return ir::is_elementary(node) && node.type == float64;
  };
  const auto is_shuffle = [](const Node& node) { return node.op == Op::kShuffle; };
  const bool is_stated =
      kernel.resident_groups > 1 || (std::ranges::any_of(kernel.nodes, is_wide_function) &&
                                     std::ranges::none_of(kernel.nodes, is_shuffle));
  return is_stated ? fmt::format(", {}", kernel.resident_groups) : "";
}

/// `opening` defines `group`, and any arguments that are not among `parameters`.
///
/// Only a kernel that leaves most of the card idle lets the next one start early. Blocks that
/// arrive while a wider kernel runs made both up to a third slower on an H100.
std::string print_function(const ir::Kernel& kernel, const std::vector<std::string>& parameters,
                           std::string_view opening) {
  return fmt::format(
      "#include \"prelude.cuh\"\n"
      "extern \"C\" __global__ void __launch_bounds__({}{}) {}({}) {{\n"
      "{}wait_for_earlier_kernels();\nif (gridDim.x <= 32) let_next_kernel_start();\n{}}}\n",
      ir::kGroupSize, resident_blocks(kernel), entry_name(kernel), fmt::join(parameters, ", "),
      opening, Printer(kernel).text());
}

}  // namespace

std::string print_kernel(const ir::Kernel& kernel) {
  std::vector<std::string> parameters;
  for (const ir::Parameter& parameter : kernel.parameters)
    parameters.push_back(fmt::format("{} x{}", type_of(parameter), parameters.size()));
  return print_function(kernel, parameters, "const u32 group = blockIdx.x;\n");
}

std::string print_batched_kernel(const ir::Kernel& kernel, const std::vector<bool>& varying,
                                 int items) {
  std::vector<std::string> parameters{
      fmt::format("const __grid_constant__ BatchTable<{}, {}> table", items,
                  std::ranges::count(varying, true))};
  std::string opening =
      "const int item = table.item_of_block();\nconst u32 group = table.block_within(item);\n";
  int column = 0;
  for (size_t i = 0; i < varying.size(); ++i) {
    const std::string type = type_of(kernel.parameters[i]);
    if (varying[i]) {
      opening +=
          fmt::format("const auto x{} = bit_cast<{}>(table.words[item][{}]);\n", i, type, column++);
    } else {
      parameters.push_back(fmt::format("{} x{}", type, i));
    }
  }
  return print_function(kernel, parameters, opening);
}

std::string print_epilogue(std::string_view name, const ir::Formula& formula, DType stored) {
  std::string parameters;
  for (int i = 0; i < formula.input_count(); ++i) {
    parameters += fmt::format("{}{} x{}", i > 0 ? ", " : "", type_name(formula.inputs[i]), i);
  }
  const Printer printer(formula.nodes, stored);
  return fmt::format("NUMWEFT_DEVICE {} {}({}) {{\n{}return {};\n}}\n",
                     type_name(formula.output_type(0)), name, parameters, printer.text(),
                     printer.name(formula.outputs[0]));
}

}  // namespace numweft::cuda
