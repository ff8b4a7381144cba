#pragma once

// A model as the importer keeps it. Functions are expanded, and each value of the model has one
// number, whichever subgraph it is in.

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "numweft/models/onnx.h"

namespace numweft::onnx {

using ValueId = int;
/// An optional input or output that is left out.
inline constexpr ValueId kAbsent = -1;

using Integers = std::vector<int64_t>;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;
using Attribute = std::variant<int64_t, double, std::string, Integers, Reals, Texts, Tensor>;

struct Operator;
struct Node;

struct Graph {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;
  /// What a subgraph says of each output, if it says that it is an array.
  std::vector<std::optional<ValueInfo>> declared;
};

struct Node {
  const Operator* op = nullptr;
  std::string name{};
  int64_t opset = 0;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  std::map<std::string, Attribute, std::less<>> attributes{};
  /// The subgraphs of `If`, `Loop` and `Scan`, by the names of their attributes.
  std::map<std::string, Graph, std::less<>> bodies{};
  /// For a node that stands for a pattern: the nodes of that pattern. They run in its place if the
  /// shapes turn out not to suit the fused function.
  std::vector<Node> spelled_out{};

  /// All the values from outside the node that it, its bodies or its pattern read.
  std::vector<ValueId> reads{};
  /// The values of its graph that nothing needs after it.
  std::vector<ValueId> last_uses{};
};

using Constants = std::map<ValueId, Tensor>;

/// All that a file holds.
struct Program {
  struct Weight {
    std::string name;
    ValueId id;
    Dims shape;
  };

  Graph graph;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Weight> weights;
  /// Small arrays in the host's memory. Whatever depends on these and on shapes alone is folded.
  Constants constants;
  /// Large arrays on the model's device that are not weights, such as quantised ones.
  Constants tables;
};

/// Reads and checks a file. Errors give the cause alone: the caller names the file.
Program read_program(const std::string& path, Device device, TensorDict& weights);

/// The dtype for a number of `TensorProto.DataType`. One that we lack is a TypeError.
DType dtype_from_code(int64_t code);

// The passes, in the order in which they run.

/// Puts the nodes of one graph in an order in which they can run. A cycle is a ValueError.
void sort_nodes(Graph& graph);
/// Drops `Identity` nodes, and those that no output depends on.
void drop_idle_nodes(Graph& graph, std::map<ValueId, ValueId>& aliases);
/// Replaces spelled-out attention, norms and GELU by one node each.
void fuse_patterns(Graph& graph, const Constants& constants);
/// Sets each node's `reads` and `last_uses`.
void find_lifetimes(Graph& graph);

/// What `Node::reads` is to hold.
std::vector<ValueId> reads_of(const Node& node);

}  // namespace numweft::onnx
