#pragma once

#include "autograd/checkpoint.h"

namespace numweft::autograd {

/// The node that a tape records for one call of an operation.
class CallNode final : public RematerializableNode {
 public:
  /// The call's inputs and the results have already had the tape's tag removed.
  CallNode(std::vector<Edge> edges, const Call& call, const Tensors& results,
           std::shared_ptr<Segment> segment, Origins origins);

  Cotangents pull_back(const Cotangents& cotangents) override;
  void release() override;

 private:
  Flags wanted() const;
  bool reads(size_t position) const override {
    return position < reads_.size() && reads_[position];
  }
  /// Whether the backward rule reads a tensor that a checkpoint did not keep.
  bool needs_recomputing() const;
  Tensors repeat(OptionalTensors inputs, bool wants_results) override;

  const Operation& operation_;
  Attributes attributes_;
  std::string_view name_;
  Flags reads_;
  /// The inputs, then the results.
  std::vector<Saved> saved_;
  /// The tensors that rematerialisation produced, ordered like `saved_`. They are held only until
  /// `pull_back` uses them.
  Tensors recomputed_;
};

}  // namespace numweft::autograd
