#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/node.h"
#include "numweft/core/scalar.h"

namespace numweft::ir {

class Builder;

/// A node of a program that is being built.
struct Value {
  Builder* builder = nullptr;
  int id = -1;

  /// False for an empty Value, which stands for something absent, such as a derivative that is
  /// zero.
  bool exists() const { return builder != nullptr; }
  const Node& node() const;
  DType type() const { return node().type; }
};

using Values = std::vector<Value>;

/// Collects the nodes of a program. It simplifies them as they are added, and merges equal pure
/// nodes (common subexpression elimination).
class Builder {
 public:
  explicit Builder(bool keeps_custom_derivatives = false)
      : keeps_custom_derivatives_(keeps_custom_derivatives) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  virtual ~Builder() = default;

  Value emit(Op op, DType type, const Values& args = {}, uint64_t immediate = 0);
  Value constant(DType type, const Scalar& value);

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int id) const { return nodes_[id]; }
  /// If false, `emit` drops a kCustomDerivative node and returns the value that it wraps.
  bool keeps_custom_derivatives() const { return keeps_custom_derivatives_; }

  /// The nodes that `results` or an effect depends on. `results` is renumbered to match.
  Nodes live_nodes(std::vector<int>& results) const;

 protected:
  /// Lets a subclass lower a kRepeat or a kResult to other nodes. Returning nothing keeps the node.
  virtual std::optional<Value> lowered(const Node& /*node*/, const Values& /*args*/) {
    return std::nullopt;
  }

 private:
  std::optional<int> simplify(const Node& node) const;

  bool keeps_custom_derivatives_;
  Nodes nodes_;
  /// The pure nodes of each open block, for merging equal ones. A node of an inner block cannot be
  /// reused once that block has closed.
  std::vector<std::map<Node, int>> scopes_{1};
};

inline const Node& Value::node() const { return builder->node(id); }

/// Throws on a mistake in the library's own formulas.
void require(bool condition, const char* rule);

}  // namespace numweft::ir
