#include "backends/webgpu/printer.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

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
  Printer(const ir::Kernel& kernel, const Dialect& dialect)
      : dialect_(dialect), nodes_(kernel.nodes), uses_(nodes_.size()), is_factor_(nodes_.size()) {
    for (const Node& node : nodes_) {
      for (const int arg : node.args) ++uses_[arg];
      if (node.op == Op::kMultiply || node.op == Op::kFma)
        is_factor_[node.args[0]] = is_factor_[node.args[1]] = true;
    }
    int next_word = kFirstArgumentWord;
    for (const ir::Parameter& parameter : kernel.parameters) {
      words_.push_back(next_word);
      buffer_numbers_.push_back(parameter.kind == ir::Parameter::Kind::kScalar ? 0
                                                                               : ++buffer_count_);
      next_word += words_of(parameter);
    }
    const int vectors = (next_word + 3) / 4;
    if (std::cmp_less_equal(16 * vectors, dialect.push_constant_bytes))
      pushed_bytes_ = 16 * vectors;
    declarations_ = fmt::format(
        "{} arguments: array<vec4<u32>, {}>;\n",
        pushed_bytes_ > 0 ? "var<push_constant>" : "@group(0) @binding(0) var<uniform>", vectors);
    find_arrays();
  }

  Module module() {
    int id = 0;
    const std::string body = buffer_starts_ + block(id);
    std::string source = fmt::format(
        "{}{}{}"
        "@compute @workgroup_size({})\n"
        "fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) place: "
        "vec3<u32>,\n"
        "        @builtin(num_workgroups) grid: vec3<u32>) {{\n"
        "let group = {} + place.x + place.y * grid.x;\nif (group >= {}) {{ return; }}\n{}}}\n",
        constants_of(dialect_), declarations_, library_for(body), ir::kGroupSize,
        word(kFirstGroupWord), word(kEndGroupWord), body);
    return {std::move(source), pushed_bytes_, repeated_buffers_};
  }

 private:
  std::string name(int id) const {
    const Node& node = nodes_[id];
    return node.op == Op::kLane ? fmt::format("v{}_{}", node.args[0], node.immediate)
                                : fmt::format("v{}", id);
  }

  /// For buffers counted from 1.
  int binding_of(int buffer) const { return pushed_bytes_ > 0 ? buffer - 1 : buffer; }

  static bool stores_whole_words(const Node& node) {
    return node.op == Op::kStore && (std::ssize(node.args) - 2) * itemsize(node.type) >= 4;
  }

  /// Storing part of a word makes a buffer an array of atomics, whose stores are slow. Most kernels
  /// do that only at the end of a row, so an output gets a second binding for its whole words.
  void add_plain_views() {
    std::set<int> with_whole_words;
    std::set<int> with_parts;
    std::set<int> with_reads;
    for (const Node& node : nodes_) {
      if (node.op == Op::kLoad || node.op == Op::kAtomicAdd) with_reads.insert(node.args[0]);
      if (node.op == Op::kStore)
        (stores_whole_words(node) ? with_whole_words : with_parts).insert(node.args[0]);
    }
    for (const int id : with_parts) {
      if (nodes_[id].op == Op::kInput && with_whole_words.contains(id) &&
          !with_reads.contains(id) &&
          buffer_count_ + std::ssize(plain_views_) < dialect_.most_buffers)
        plain_views_.emplace(id, Array("plain_" + name(id), nodes_[id].type, false));
    }
  }

  Array& array_of(const Node& access) {
    const int id = access.args[0];
    return (stores_whole_words(access) && plain_views_.contains(id) ? plain_views_ : arrays_)
        .at(id);
  }

  void find_arrays() {
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      const Node& node = nodes_[id];
      if (node.op == Op::kShared ||
          (node.op == Op::kInput && buffer_numbers_[node.immediate] != 0)) {
        arrays_.emplace(id, Array(name(id), node.type, node.op == Op::kShared));
      }
    }
    add_plain_views();
    for (const Node& node : nodes_) {
      if (node.op == Op::kLoad) array_of(node).note_access(static_cast<int>(node.immediate), false);
      if (node.op == Op::kStore)
        array_of(node).note_access(static_cast<int>(node.args.size()) - 2, true);
      if (node.op == Op::kAtomicAdd) array_of(node).note_atomic();
    }
    int buffer = buffer_count_;
    for (const auto& [id, view] : plain_views_) {
      declarations_ += view.declaration(binding_of(++buffer));
      repeated_buffers_.push_back(buffer_numbers_[nodes_[id].immediate] - 1);
    }
    for (const auto& [id, array] : arrays_) {
      const Node& node = nodes_[id];
      declarations_ +=
          array.declaration(node.op == Op::kShared ? static_cast<int>(node.immediate)
                                                   : binding_of(buffer_numbers_[node.immediate]));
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
    return sum.op == Op::kFma && sum.immediate == 0 && sum.args[2] == id &&
           assignment.op == Op::kAssign &&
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

  /// An index as a node plus a constant.
  std::pair<int, int> split_constant(int id) const {
    const Node& node = nodes_[id];
    if (node.op != Op::kAdd || node.type != int32 || nodes_[node.args[1]].op != Op::kConstant)
      return {id, 0};
    const auto [variable, constant] = split_constant(node.args[0]);
    return {variable, constant + static_cast<int>(nodes_[node.args[1]].immediate)};
  }

  std::string access(int id, const std::vector<std::string>& args) {
    const Node& node = nodes_[id];
    const Node& memory = nodes_[node.args[0]];
    const Array& array = array_of(node);
    Place place{fmt::format("at{}", id)};
    std::string start = fmt::format("u32({}) + start{}", args[1], node.args[0]);
    if (memory.op == Op::kShared) {
      const auto [variable, constant] = split_constant(node.args[1]);
      const int rest = constant % array.vector_width();
      place.further_vectors = constant / array.vector_width();
      start =
          fmt::format(fmt::runtime(rest == 0 ? "u32({})" : "u32({} + {})"), name(variable), rest);
    }
    const std::string text = fmt::format("let {} = {};\n", place.index, start);
    if (node.op == Op::kLoad)
      return text + array.load(name(id), place, static_cast<int>(node.immediate));
    return text + (node.op == Op::kStore
                       ? array.store(place, std::span(args).subspan(2))
                       : array.atomic(place, args[2], node.immediate == ir::kAtomicMaximum));
  }

  std::string statement(int id) {
    const Node& node = nodes_[id];
    std::vector<std::string> args(node.args.size());
    std::ranges::transform(node.args, args.begin(), [&](int arg) { return name(arg); });
    // Drivers regroup (a * b) * c as a * (b * c), which can overflow where the first does not.
    // NVIDIA's assumes that a float64 which it has computed is finite.
    const bool computes = node.op == Op::kMultiply || node.op == Op::kFma ||
                          node.op == Op::kDivide || node.op == Op::kFunction;
    const bool is_fixed = node.type == float64
                              ? computes
                              : node.op == Op::kMultiply && node.type == float32 && is_factor_[id];
    const auto define = [&](const std::string& value) {
      return fmt::format("let v{} = {};\n", id, is_fixed ? fixed(node.type, value) : value);
    };
    if (arrays_.contains(id) || node.op == Op::kLane) return "";
    switch (node.op) {
      case Op::kInput:
        return define(from_words(
            node.type, std::array{word(words_[node.immediate]), word(words_[node.immediate] + 1)}));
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
        if (const auto test = print_against_constant(node, nodes_, args)) return define(*test);
        return define(print_expression(
            node, node.args.empty() ? node.type : nodes_[node.args.back()].type, args));
    }
  }

  Dialect dialect_;
  const ir::Nodes& nodes_;
  std::vector<int> uses_;
  std::vector<bool> is_factor_;
  // For each parameter: its first word, and its number among the buffers, from 1, or 0.
  std::vector<int> words_;
  std::vector<int> buffer_numbers_;
  int buffer_count_ = 0;
  uint32_t pushed_bytes_ = 0;
  std::map<int, Array> arrays_;
  std::map<int, Array> plain_views_;
  std::vector<int> repeated_buffers_;
  std::string declarations_;
  std::string buffer_starts_;
};

}  // namespace

Module print_kernel(const ir::Kernel& kernel, const Dialect& dialect) {
  return Printer(kernel, dialect).module();
}

std::string constants_of(const Dialect& dialect) {
  return fmt::format("const IS_SOFTWARE = {};\nconst UNPACKS_EXACTLY = {};\n", dialect.is_software,
                     dialect.unpacks_exactly);
}

}  // namespace numweft::webgpu
