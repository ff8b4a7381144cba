#pragma once

// Checkpoints, or rematerialisation. Within one, a node keeps only the inputs that came from
// outside it, and the backward pass repeats the recorded calls and writes. The user's function is
// not called again, so its random numbers and its side effects happen once.

#include "autograd/node.h"

namespace numweft::autograd {

class RematerializableNode;

/// What one tape has recorded within one checkpoint, in order.
using Segment = std::vector<std::weak_ptr<RematerializableNode>>;

/// The segment in which the tape of this level records. It is null outside a checkpoint, and for a
/// tape that was opened inside the checkpoint.
std::shared_ptr<Segment> current_segment(uint64_t tape_level);
/// Whether the memory of `x` was allocated within the current checkpoint, which must exist.
bool was_made_in_checkpoint(const Tensor& x);

/// A node that can give its results again, if it was recorded within a checkpoint.
class RematerializableNode : public Node {
 public:
  /// Says how to recompute an input: it is a view of a result of an earlier node in the segment.
  struct Origin {
    const RematerializableNode* node;
    int output;
    Layout root;
    Layout view;
  };
  /// Within a checkpoint there is an entry for each input, unset if the input cannot be recomputed.
  /// Outside one the list is empty.
  using Origins = std::vector<std::optional<Origin>>;

  RematerializableNode(std::vector<Edge> edges, int outputs, std::shared_ptr<Segment> segment,
                       Origins origins);

  const Segment* segment() const { return segment_.get(); }

 protected:
  bool has_origin(size_t input) const { return input < origins_.size() && origins_[input]; }
  /// Rematerialises the tensors that the backward rules of this node, and of the earlier ones in
  /// its segment, will read.
  void recompute_segment();

  /// Whether the backward rule reads the elements at `position`, which counts the inputs and then
  /// the results.
  virtual bool reads(size_t /*position*/) const { return false; }
  bool reads_a_result() const;
  virtual bool is_write() const { return false; }
  /// Repeats the node's work: stores what its backward rule reads, and returns its results if they
  /// are wanted. `inputs` holds recomputed inputs: all that have an origin if the results are
  /// wanted, and otherwise only those that the rule reads.
  virtual Tensors repeat(OptionalTensors inputs, bool wants_results) = 0;

 private:
  std::shared_ptr<Segment> segment_;
  Origins origins_;
};

}  // namespace numweft::autograd
