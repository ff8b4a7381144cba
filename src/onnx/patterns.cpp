// Finds the subgraphs that exporters write for attention, norms and GELU. Shapes are not known
// here, so the node that stands for one keeps its parts, and may decline when it is traced.

#include <numbers>
#include <set>

#include "base/function_ref.h"
#include "onnx/operators/operators.h"

namespace numweft::onnx {
namespace {

struct Pattern {
  enum class Kind : uint8_t { kLeaf, kNumber, kNode, kEither };

  /// A constant whose only element has this value. It has at most one axis.
  Pattern(double value) : kind(Kind::kNumber), number(value) {}
  Pattern(Kind given, std::string_view op, std::vector<Pattern> inputs)
      : kind(given), type(op), parts(std::make_shared<std::vector<Pattern>>(std::move(inputs))) {}

  Kind kind;
  double number = 0;
  /// For a leaf, the input of the fused node that the value becomes.
  size_t input = 0;
  std::string_view type;
  /// The alternatives, or the node's first inputs. It may have more inputs than these.
  std::shared_ptr<const std::vector<Pattern>> parts;
};

Pattern leaf(size_t input) {
  Pattern pattern(Pattern::Kind::kLeaf, {}, {});
  pattern.input = input;
  return pattern;
}
Pattern op(std::string_view type, std::vector<Pattern> inputs) {
  return {Pattern::Kind::kNode, type, std::move(inputs)};
}
Pattern operator|(const Pattern& a, const Pattern& b) {
  return {Pattern::Kind::kEither, {}, {a, b}};
}
Pattern operator+(const Pattern& a, const Pattern& b) { return op("Add", {a, b}); }
Pattern operator-(const Pattern& a, const Pattern& b) { return op("Sub", {a, b}); }
Pattern operator*(const Pattern& a, const Pattern& b) { return op("Mul", {a, b}); }
Pattern operator/(const Pattern& a, const Pattern& b) { return op("Div", {a, b}); }

/// Half the product of `x` and `gate`, in any order.
Pattern halved(const Pattern& x, const Pattern& gate) {
  return (x * gate) * 0.5 | (x * 0.5) * gate | x * (gate * 0.5);
}

Pattern gelu_pattern() {
  const Pattern x = leaf(0);
  return halved(x, op("Erf", {x / std::numbers::sqrt2 | x * (1 / std::numbers::sqrt2)}) + 1);
}

Pattern gelu_tanh_pattern() {
  const Pattern x = leaf(0);
  const Pattern cubic = (op("Pow", {x, 3}) | (x * x) * x) * 0.044715;
  return halved(x, op("Tanh", {(x + cubic) * std::sqrt(2 / std::numbers::pi)}) + 1);
}

/// `x` over its root mean square, and then perhaps times a weight.
Pattern normalized(const Pattern& x, bool may_have_bias) {
  const Pattern root = op("Sqrt", {op("ReduceMean", {op("Pow", {x, 2}) | x * x}) + leaf(kNormEps)});
  const Pattern unit = x / root | x * (op("Reciprocal", {root}) | 1 / root);
  const Pattern weighted = unit * leaf(kNormWeight);
  return may_have_bias ? (weighted + leaf(kNormBias)) | weighted | unit : weighted | unit;
}

Pattern attention_pattern() {
  const Pattern q = leaf(kQueries) * leaf(kQueryFactor) | leaf(kQueries);
  const Pattern k = leaf(kKeys) * leaf(kKeyFactor) | leaf(kKeys);
  const Pattern product = op("MatMul", {q, k});
  const Pattern scores = product * leaf(kScoreFactor) | product / leaf(kScoreDivisor) | product;
  const Pattern masked = (scores + leaf(kAddedMask)) |
                         op("Where", {leaf(kSeenMask), scores, leaf(kMaskFill)}) |
                         op("Where", {leaf(kHiddenMask), leaf(kMaskFill), scores}) | scores;
  const Pattern weights = op("Softmax", {masked});
  return op("MatMul", {op("Where", {op("IsNaN", {weights}), 0, weights}) | weights, leaf(kValues)});
}

struct Rule {
  const Operator* fused;
  Pattern pattern;
};

const std::vector<Rule>& rules() {
  const Pattern x = leaf(0);
  static const std::vector<Rule> kRules{
      {&kFusedAttention, attention_pattern()},
      {&kFusedGelu, gelu_pattern() | gelu_tanh_pattern()},
      {&kFusedLayerNorm, normalized(x - op("ReduceMean", {x}), true)},
      {&kFusedRmsNorm, normalized(x, false)},
      {&kFusedGroupNorm,
       op("Reshape", {op("InstanceNormalization", {op("Reshape", {x, leaf(1)}), leaf(2), leaf(3)}),
                      leaf(4)})}};
  return kRules;
}

/// Matches by backtracking: each step calls `rest` for every way in which it can succeed.
class Matcher {
 public:
  Matcher(Graph& graph, const Constants& constants) : nodes_(graph.nodes), constants_(constants) {
    for (const ValueId id : graph.outputs) readers_[id].push_back(nodes_.size());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i].outputs.size() == 1) producers_[nodes_[i].outputs[0]] = i;
      for (const ValueId id : reads_of(nodes_[i])) readers_[id].push_back(i);
    }
  }

  /// Later nodes go first, so that the largest form of each pattern is found.
  void fuse_all() {
    for (size_t root = nodes_.size(); root-- > 0;) {
      for (const Rule& rule : rules()) {
        if (nodes_[root].op == nullptr || nodes_[root].outputs.size() != 1) break;
        leaves_.assign(kMostLeaves, kAbsent);
        members_.clear();
        if (match(rule.pattern, nodes_[root].outputs[0], [&] { return is_private(root); }))
          fuse(*rule.fused, root);
      }
    }
    std::erase_if(nodes_, [](const Node& node) { return node.op == nullptr; });
  }

 private:
  using Rest = FunctionRef<bool()>;
  static constexpr size_t kMostLeaves = 12;

  bool is_number(ValueId id, double number) const {
    const auto found = constants_.find(id);
    if (found == constants_.end() || found->second.ndim() > 1 || found->second.size() != 1)
      return false;
    const DType dtype = found->second.dtype();
    if (is_complex(dtype)) return false;
    const double slack =
        is_half(dtype) && number != std::round(number) ? finfo(dtype).eps / 2 : 1e-7;
    return std::abs(found->second.item<double>() - number) <= slack * std::abs(number);
  }

  bool match(const Pattern& pattern, ValueId id, Rest rest) {
    if (id == kAbsent) return false;
    switch (pattern.kind) {
      case Pattern::Kind::kNumber: return is_number(id, pattern.number) && rest();
      case Pattern::Kind::kEither:
        return match((*pattern.parts)[0], id, rest) || match((*pattern.parts)[1], id, rest);
      case Pattern::Kind::kNode: return match_node(pattern, id, rest);
      case Pattern::Kind::kLeaf: break;
    }
    if (leaves_[pattern.input] != kAbsent) return leaves_[pattern.input] == id && rest();
    leaves_[pattern.input] = id;
    if (rest()) return true;
    leaves_[pattern.input] = kAbsent;
    return false;
  }

  bool match_node(const Pattern& pattern, ValueId id, Rest rest) {
    const auto producer = producers_.find(id);
    if (producer == producers_.end()) return false;
    const Node& node = nodes_[producer->second];
    const std::vector<Pattern>& parts = *pattern.parts;
    if (node.op == nullptr || node.op->type != pattern.type || node.inputs.size() < parts.size())
      return false;
    members_.push_back(producer->second);
    if (match_all(parts, node.inputs, rest)) return true;
    if ((pattern.type == "Add" || pattern.type == "Mul") &&
        match_all(parts, std::array{node.inputs[1], node.inputs[0]}, rest))
      return true;
    members_.pop_back();
    return false;
  }

  bool match_all(std::span<const Pattern> parts, std::span<const ValueId> ids, Rest rest) {
    if (parts.empty()) return rest();
    return match(parts[0], ids[0],
                 [&] { return match_all(parts.subspan(1), ids.subspan(1), rest); });
  }

  /// Whether only the pattern itself reads what its inner nodes compute, and not as a leaf.
  bool is_private(size_t root) {
    const std::set<size_t> members(members_.begin(), members_.end());
    return std::ranges::all_of(members, [&](size_t member) {
      const ValueId id = nodes_[member].outputs[0];
      const auto is_outside = [&](size_t reader) { return !members.contains(reader); };
      const auto is_setting_of = [&](size_t reader) {
        const Node& node = nodes_[reader];
        return node.op->type == "ReduceMean" && node.inputs.back() == id && node.inputs.size() > 1;
      };
      return member == root || (std::ranges::count(leaves_, id) == 0 &&
                                std::ranges::none_of(readers_[id], is_outside) &&
                                std::ranges::none_of(readers_[id], is_setting_of));
    });
  }

  void fuse(const Operator& fused, size_t root) {
    Node node{&fused, nodes_[root].name, nodes_[root].opset, leaves_, nodes_[root].outputs};
    for (const size_t member : std::set<size_t>(members_.begin(), members_.end())) {
      node.spelled_out.push_back(std::move(nodes_[member]));
      nodes_[member] = {};
    }
    nodes_[root] = std::move(node);
  }

  std::vector<Node>& nodes_;
  const Constants& constants_;
  std::map<ValueId, size_t> producers_;
  std::map<ValueId, std::vector<size_t>> readers_;
  std::vector<ValueId> leaves_;
  std::vector<size_t> members_;
};

}  // namespace

void fuse_patterns(Graph& graph, const Constants& constants) {
  for (Node& node : graph.nodes) {
    for (auto& [name, body] : node.bodies) fuse_patterns(body, constants);
  }
  Matcher(graph, constants).fuse_all();
}

}  // namespace numweft::onnx
