#pragma once

// Runs a graph. Its nodes are traced in *segments*, and each segment is compiled for each signature
// of what it reads. A graph starts as one segment, and is split at each node that must read values.

#include <list>
#include <set>
#include <unordered_map>

#include "numweft/compile.h"
#include "onnx/context.h"

namespace numweft::onnx {

/// Consecutive nodes of a graph.
struct Segment {
  struct Variant {
    /// The known values among the inputs, and the lengths of sequences.
    std::string key;
    detail::PlanCache plans;
  };

  size_t end;
  /// If false, it is one node, which runs without a trace.
  bool is_compiled;
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  /// The inputs that nothing needs afterwards.
  std::vector<ValueId> last_uses{};
  /// The last to be used comes first.
  std::list<Variant> variants{};
};

/// What all runs of one model share.
class Session {
 public:
  Session(std::shared_ptr<const Program> given, Device where, DType floats);

  /// A value's array on the model's device.
  Tensor on_device(const Value& value) const;
  /// `x`, in the dtype that stands for float32 if it is float32.
  Tensor narrowed(const Tensor& x) const;

  /// The segment that starts with this node.
  std::shared_ptr<Segment> segment_at(const Graph& graph, size_t start);
  /// From now on, no segment goes past this node.
  void split_at(const Node& node);
  random::Generator generator_for(const Node& node, std::optional<uint64_t> seed);
  /// Notes that a loop's body cannot be traced once for all its iterations, or asks whether it has
  /// been noted.
  void keep_on_host(const Node& loop);
  bool stays_on_host(const Node& loop) const;

  const std::shared_ptr<const Program> program;
  const Device device;
  const DType float_dtype;
  /// A known `true`.
  const Value yes = Value::known(full({}, true, {bool_, Device()}));
  /// The program's constants and tables.
  std::unordered_map<ValueId, Value> fixed;

 private:
  std::set<const Node*> splits_;
  std::set<const Node*> host_loops_;
  std::map<const Node*, std::shared_ptr<Segment>> segments_;
  std::map<const Node*, random::Generator> generators_;
};

/// The values of one run.
class Interpreter {
 public:
  explicit Interpreter(Session& session) : session_(session) {}

  Session& session() const { return session_; }
  const Value& at(ValueId id) const;
  void set(ValueId id, Value value);

  /// Runs the model's graph, or a subgraph, which sees the values of those around it.
  Values run(const Graph& graph, const Values& arguments);

 private:
  void run_node(const Node& node);
  void evaluate(const Node& node);
  bool can_fold(const Node& node) const;
  /// False, with nothing done, if the segment has had to be split.
  bool run_segment(std::span<const Node> nodes, Segment& segment);

  Session& session_;
  std::unordered_map<ValueId, Value> values_;
};

}  // namespace numweft::onnx
