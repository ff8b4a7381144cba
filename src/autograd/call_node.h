#pragma once

#include "autograd/checkpoint.h"

namespace numweft::autograd {

/// The node of an operation.
class CallNode final : public RepeatableNode {
 public:
  /// The call and the results are unwrapped.
  CallNode(std::vector<Edge> edges, const Call& call, const Tensors& results,
           std::shared_ptr<Segment> segment, Origins origins);

  Cotangents pull_back(const Cotangents& cotangents) override;
  void release() override;

 private:
  Flags wanted() const;
  bool reads(size_t position) const override {
    return position < reads_.size() && reads_[position];
  }
  /// Whether the rule reads something that was not kept.
  bool needs_recomputing() const;
  Tensors repeat(OptionalTensors inputs, bool wants_results) override;

  const Operation& operation_;
  Attributes attributes_;
  std::string_view name_;
  Flags reads_;
  /// The inputs, then the results.
  std::vector<Saved> saved_;
  /// Like `saved_`, from its recomputing until its use.
  Tensors recomputed_;
};

}  // namespace numweft::autograd
