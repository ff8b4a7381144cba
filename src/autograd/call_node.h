#pragma once

// The node of an operation, and checkpoints. Within one, a node keeps only the inputs that came
// from outside it, and the backward pass applies the recorded calls again. The user's function is
// not called again, so its random numbers and its side effects happen once.

#include "autograd/node.h"

namespace numweft::autograd {

class CallNode;

/// What one tape has recorded within one checkpoint, in order.
using Segment = std::vector<std::weak_ptr<CallNode>>;

/// Null outside a checkpoint, and for a tape that was opened inside it.
std::shared_ptr<Segment> current_segment(uint64_t tape_level);

class CallNode final : public Node {
 public:
  /// An input that is a view of an earlier result of the segment.
  struct Origin {
    const CallNode* node;
    int output;
    Layout root;
  };
  using Origins = std::vector<std::optional<Origin>>;

  /// The call and the results are unwrapped. `origins` is empty without a segment.
  CallNode(std::vector<Edge> edges, const Call& call, const Tensors& results,
           std::shared_ptr<Segment> segment, Origins origins);

  const Segment* segment() const { return segment_.get(); }

  OptionalTensors pull_back(const OptionalTensors& cotangents) override;
  void release() override;

 private:
  /// The results of a segment's nodes.
  using Values = std::map<const CallNode*, Tensors>;

  Flags wanted() const;
  bool reads(size_t position) const { return position < reads_.size() && reads_[position]; }
  bool reads_a_result() const;
  /// Whether the rule reads something that was not kept.
  bool needs_recomputing() const;
  /// Gives this node, and the earlier ones of its segment, what they need.
  void recompute_segment();
  void take_recomputed(const Values& values);
  Tensors inputs_from(const Values& values, bool all) const;

  const Operation& operation_;
  Attributes attributes_;
  std::string_view name_;
  Flags reads_;
  /// The inputs, then the results.
  std::vector<Saved> saved_;

  std::shared_ptr<Segment> segment_;
  Origins origins_;
  /// Like `saved_`, from its recomputing until its use.
  Tensors recomputed_;
};

}  // namespace numweft::autograd
