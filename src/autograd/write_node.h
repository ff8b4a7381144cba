#pragma once

#include "autograd/checkpoint.h"

namespace numweft::autograd {

/// The node of a write in place. Its inputs are the root before the write and the source, and its
/// result is the root after it.
class WriteNode final : public RepeatableNode {
 public:
  /// It is made before the write. `written` says where that goes, and the tensors are unwrapped.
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
  /// It has elements only within a checkpoint that cannot recompute them.
  Saved source_;
  /// What the write leaves of the root, within a checkpoint that cannot recompute that.
  std::vector<Piece> rest_;
};

}  // namespace numweft::autograd
