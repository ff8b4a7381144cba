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

  /// False for one that stands for nothing, such as a derivative that is zero.
  bool exists() const { return builder != nullptr; }
  const Node& node() const;
  DType type() const { return node().type; }
};

using Values = std::vector<Value>;

/// Collects nodes. It simplifies as it goes, and gives equal pure nodes one position.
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
  /// If not, a custom derivative is dropped, and its value is left.
  bool keeps_custom_derivatives() const { return keeps_custom_derivatives_; }

  /// The nodes that `results` or an effect depends on. `results` is renumbered to match.
  Nodes live_nodes(std::vector<int>& results) const;

 protected:
  /// May write a kRepeat or a kResult as other nodes.
  virtual std::optional<Value> lowered(const Node& /*node*/, const Values& /*args*/) {
    return std::nullopt;
  }

 private:
  std::optional<int> simplify(const Node& node) const;

  bool keeps_custom_derivatives_;
  Nodes nodes_;
  /// The pure nodes of each open block. What an inner block computes is gone once it closes.
  std::vector<std::map<Node, int>> scopes_{1};
};

inline const Node& Value::node() const { return builder->node(id); }

/// Throws on a mistake in the library's own formulas.
void require(bool condition, const char* rule);

}  // namespace numweft::ir
