#include "backends/webgpu/printer.h"

#include <algorithm>
#include <map>

#include "backends/webgpu/arrays.h"
#include "backends/webgpu/library.h"
#include "backends/webgpu/values.h"
#include "base/errors.h"

namespace numweft::webgpu {
namespace {

using ir::Node;
using ir::Op;

std::string word(int position) {
  return fmt::format("arguments[{}][{}]", position / 4, position % 4);
}

/// Each node becomes a constant named after its position. The text is kept short, since wgpu has no
/// disk cache, and every process translates it again.
class Printer {
 public:
  explicit Printer(const ir::Kernel& kernel)
      : nodes_(kernel.nodes), uses_(nodes_.size()), is_factor_(nodes_.size()) {
    for (const Node& node : nodes_) {
      for (const int arg : node.args) ++uses_[arg];
      if (node.op == Op::kMultiply || node.op == Op::kFma)
        is_factor_[node.args[0]] = is_factor_[node.args[1]] = true;
    }
    int next_word = kFirstArgumentWord;
    int binding = 0;
    for (const ir::Parameter& parameter : kernel.parameters) {
      words_.push_back(next_word);
      bindings_.push_back(parameter.kind == ir::Parameter::Kind::kScalar ? 0 : ++binding);
      next_word += words_of(parameter);
    }
    declarations_ =
        fmt::format("@group(0) @binding(0) var<uniform> arguments: array<vec4<u32>, {}>;\n",
                    (next_word + 3) / 4);
    find_arrays();
  }

  std::string module(bool is_software) {
    int id = 0;
    const std::string body = buffer_starts_ + block(id);
    return fmt::format(
        "const IS_SOFTWARE = {};\n{}{}"
        "@compute @workgroup_size({})\n"
        "fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) place: "
        "vec3<u32>,\n"
        "        @builtin(num_workgroups) grid: vec3<u32>) {{\n"
        "let group = {} + place.x + place.y * grid.x;\nif (group >= {}) {{ return; }}\n{}}}\n",
        is_software, declarations_, library_for(body), ir::kGroupSize, word(kFirstGroupWord),
        word(kEndGroupWord), body);
  }

 private:
  std::string name(int id) const {
    const Node& node = nodes_[id];
    return node.op == Op::kLane ? fmt::format("v{}_{}", node.args[0], node.immediate)
                                : fmt::format("v{}", id);
  }

  void find_arrays() {
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      if (node.op == Op::kShared || (node.op == Op::kInput && bindings_[node.immediate] != 0)) {
        arrays_.emplace(id, Array(name(id), node.type, node.op == Op::kShared));
      }
      if (node.op == Op::kLoad)
        arrays_.at(node.args[0]).note_access(static_cast<int>(node.immediate), false);
      if (node.op == Op::kStore)
        arrays_.at(node.args[0]).note_access(static_cast<int>(node.args.size()) - 2, true);
      if (node.op == Op::kAtomicAdd) arrays_.at(node.args[0]).note_atomic();
    }
    for (const auto& [id, array] : arrays_) {
      const Node& node = nodes_[id];
      declarations_ += array.declaration(node.op == Op::kShared ? static_cast<int>(node.immediate)
                                                                : bindings_[node.immediate]);
      if (node.op != Op::kShared)
        buffer_starts_ += fmt::format("let start{} = {};\n", id, word(words_[node.immediate]));
    }
  }

  /// Prints the statements from node `id` to the end of their block, and leaves `id` at that end.
  std::string block(int& id) {
    std::string text;
    for (; id < std::ssize(nodes_) && nodes_[id].op != Op::kEnd && nodes_[id].op != Op::kElse;
         ++id) {
      const Node& node = nodes_[id];
      if (node.op == Op::kIf) {
        text += fmt::format("if ({}) {{\n", name(node.args[0]));
        text += block(++id);
        if (nodes_[id].op == Op::kElse) text += "} else {\n" + block(++id);
        text += "}\n";
      } else if (node.op == Op::kLoop) {
        const int counter = id;
        text += loop(counter, block(++id));
      } else if (starts_accumulation(id)) {
        const std::vector<int>& factors = nodes_[id + 1].args;
        text += fmt::format("{0} = fma({1}, {2}, {0});\n", name(node.args[0]), name(factors[0]),
                            name(factors[1]));
        id += 2;
      } else {
        text += statement(id);
      }
    }
    return text;
  }

  /// Whether three nodes only add a product to a variable. They are most of a matrix kernel.
  bool starts_accumulation(int id) const {
    if (id + 2 >= std::ssize(nodes_) || nodes_[id].op != Op::kRead) return false;
    const Node& sum = nodes_[id + 1];
    const Node& assignment = nodes_[id + 2];
    return sum.op == Op::kFma && sum.args[2] == id && assignment.op == Op::kAssign &&
           assignment.args == std::vector{nodes_[id].args[0], id + 1} && uses_[id] == 1 &&
           uses_[id + 1] == 1;
  }

  /// Loops are unrolled here, since wgpu puts a guard into each, which keeps the driver from
  /// unrolling it.
  std::string loop(int id, const std::string& body) const {
    const Node& node = nodes_[id];
    const std::string end = name(node.args[1]);
    const std::string step = name(node.args[2]);
    const std::string round =
        fmt::format("{{\nlet v{0} = next{0};\n{1}next{0} += {2};\n}}\n", id, body, step);
    std::string text = fmt::format("var next{} = {};\n", id, name(node.args[0]));
    if (node.immediate > 1) {
      text += fmt::format("while (next{} + {} * {} < {}) {{\n", id, step, node.immediate - 1, end);
      for (uint64_t i = 0; i < node.immediate; ++i) text += round;
      text += "}\n";
    }
    return text + fmt::format("while (next{} < {}) {}", id, end, round);
  }

  std::string access(int id, const std::vector<std::string>& args) const {
    const Node& node = nodes_[id];
    const Node& memory = nodes_[node.args[0]];
    const Array& array = arrays_.at(node.args[0]);
    const std::string index = fmt::format("at{}", id);
    const std::string text =
        fmt::format("let {} = u32({}){};\n", index, args[1],
                    memory.op == Op::kShared ? "" : fmt::format(" + start{}", node.args[0]));
    if (node.op == Op::kLoad)
      return text + array.load(name(id), index, static_cast<int>(node.immediate));
    return text + (node.op == Op::kStore
                       ? array.store(index, std::span(args).subspan(2))
                       : array.atomic(index, args[2], node.immediate == ir::kAtomicMaximum));
  }

  std::string statement(int id) const {
    const Node& node = nodes_[id];
    std::vector<std::string> args(node.args.size());
    std::ranges::transform(node.args, args.begin(), [&](int arg) { return name(arg); });
    // Drivers regroup (a * b) * c as a * (b * c), which can overflow where the first does not.
    const bool keeps_order = node.op == Op::kMultiply && node.type == float32 && is_factor_[id];
    const auto define = [&](const std::string& value) {
      return fmt::format("let v{} = {};\n", id, keeps_order ? "fixed(" + value + ")" : value);
    };
    if (arrays_.contains(id) || node.op == Op::kLane) return "";
    switch (node.op) {
      case Op::kInput:
        return define(
            from_words(node.type, word(words_[node.immediate]), word(words_[node.immediate] + 1)));
      case Op::kThread: return define("i32(thread)");
      case Op::kGroup: return define("i32(group)");
      case Op::kShuffle:
        return define(fmt::format("subgroupShuffleXor({}, {}u)", args[0], node.immediate));
      case Op::kLoad:
      case Op::kStore:
      case Op::kAtomicAdd: return access(id, args);
      case Op::kVariable: return fmt::format("var v{} = {};\n", id, args[0]);
      case Op::kBreak: return "break;\n";
      case Op::kRead: return define(args[0]);
      case Op::kAssign: return fmt::format("{} = {};\n", args[0], args[1]);
      case Op::kBarrier:
        return node.immediate != 0 ? "storageBarrier();\nworkgroupBarrier();\n"
                                   : "workgroupBarrier();\n";
      default:
        return define(print_expression(
            node, node.args.empty() ? node.type : nodes_[node.args.back()].type, args));
    }
  }

  const ir::Nodes& nodes_;
  std::vector<int> uses_;
  std::vector<bool> is_factor_;
  // For each parameter: its first word, and its binding or 0.
  std::vector<int> words_;
  std::vector<int> bindings_;
  std::map<int, Array> arrays_;
  std::string declarations_;
  std::string buffer_starts_;
};

}  // namespace

std::string print_kernel(const ir::Kernel& kernel, bool is_software) {
  return Printer(kernel).module(is_software);
}

}  // namespace numweft::webgpu
