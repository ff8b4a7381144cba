#pragma once

// Checkpoints, or rematerialisation. Within one, a node keeps only the inputs that came from
// outside it, and the backward pass repeats the recorded calls and writes. The user's function is
// not called again, so its random numbers and its side effects happen once.

#include "autograd/node.h"

namespace numweft::autograd {

class RepeatableNode;

/// What one tape has recorded within one checkpoint, in order.
using Segment = std::vector<std::weak_ptr<RepeatableNode>>;

/// Null outside a checkpoint, and for a tape that was opened inside it.
std::shared_ptr<Segment> current_segment(uint64_t tape_level);
/// Whether the memory of `x` was allocated within the current checkpoint, which must exist.
bool was_made_in_checkpoint(const Tensor& x);

/// A node that can give its results again, if it was recorded within a checkpoint.
class RepeatableNode : public Node {
 public:
  /// An input that is a view of an earlier result of the segment.
  struct Origin {
    const RepeatableNode* node;
    int output;
    Layout root;
    Layout view;
  };
  /// One for each input within a checkpoint, and otherwise none.
  using Origins = std::vector<std::optional<Origin>>;

  RepeatableNode(std::vector<Edge> edges, int outputs, std::shared_ptr<Segment> segment,
                 Origins origins);

  const Segment* segment() const { return segment_.get(); }

 protected:
  bool has_origin(size_t input) const { return input < origins_.size() && origins_[input]; }
  /// Gives this node, and the earlier ones of its segment, what their backward rules read.
  void recompute_segment();

  /// Whether the backward rule reads the elements of an input, or after those of a result.
  virtual bool reads(size_t /*position*/) const { return false; }
  bool reads_a_result() const;
  virtual bool is_write() const { return false; }
  /// Keeps what the backward rule reads, and gives the results if they are wanted. `inputs` has
  /// those with an origin: all of them if the results are wanted, and otherwise those it reads.
  virtual Tensors repeat(OptionalTensors inputs, bool wants_results) = 0;

 private:
  std::shared_ptr<Segment> segment_;
  Origins origins_;
};

}  // namespace numweft::autograd
