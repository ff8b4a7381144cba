#pragma once

#include "autograd/checkpoint.h"

namespace numweft::autograd {

/// The node of a write in place. Its inputs are the root before the write and the source, and its
/// result is the root after it.
class WriteNode final : public RematerializableNode {
 public:
  /// The node must be made before the write happens. `written` says which part of the root is
  /// written, and the tensors have had the tape's tag removed.
  WriteNode(std::vector<Edge> edges, const Part& written, const Tensor& destination,
            const Tensor& source, std::shared_ptr<Segment> segment, Origins origins);

  Cotangents pull_back(const Cotangents& cotangents) override;
  void release() override;

 private:
  struct Piece {
    Layout place;
    Saved values;
  };

  bool is_write() const override { return true; }
  Tensors repeat(OptionalTensors inputs, bool wants_results) override;

  Part written_;
  /// The source. Its elements are saved only within a checkpoint that cannot recompute them.
  Saved source_;
  /// The parts of the root that the write does not touch. They are saved only within a checkpoint
  /// that cannot recompute them.
  std::vector<Piece> rest_;
};

}  // namespace numweft::autograd
