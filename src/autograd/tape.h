#pragma once

// Reverse mode. Each call of `grad` or `vjp` opens a tape, and `requires_grad` uses one that is
// outside them all and never closes. A backward pass applies ordinary operations to what its tape
// unwrapped, so outer transforms see it as they see any other work.

#include "autograd/custom.h"
#include "autograd/node.h"

namespace numweft::autograd {

struct TapeTag final : TransformTag {
  /// The node and result that gave the root its present values.
  Edge edge;
  /// The storage's version when `edge` was set. It is unset for a parameter, whose values may
  /// change freely.
  std::optional<uint64_t> version;

  bool is_spent() const override { return edge.node->is_spent; }
};

class Tape final : public FunctionTransform {
 public:
  using FunctionTransform::FunctionTransform;

  /// The tape that `requires_grad` and `backward` use.
  static Tape& outermost();

  bool takes_part(std::string_view operation) const override;
  Tensors apply(const Call& call) override;
  void write(std::string_view operation, const Tensor& destination, const Tensor& source) override;
  Tensors apply_custom(const Custom& custom, const Tensors& inputs) override;

  /// A read-only tensor with the elements of `x`, whose cotangent goes to `leaf`.
  Tensor watch(const Tensor& x, std::shared_ptr<Leaf> leaf);
  /// Makes `x`, which is a root without a tag, a parameter.
  void make_parameter(const Tensor& x);

  /// Where the cotangent of `x` goes.
  Edge edge_of(std::string_view operation, const Tensor& x) const;
  static TapeTag& tag_of(const Tensor& x) { return static_cast<TapeTag&>(*root_of(x).tag); }
  /// Tags the floating tensors among `results` as the results of `node`.
  Tensors wrap_results(Tensors results, const std::shared_ptr<Node>& node);

 private:
  /// Where the cotangent of the root of `x` goes.
  Edge root_edge_of(std::string_view operation, const Tensor& x) const;
  std::vector<Edge> edges_of(std::string_view operation, std::span<const Tensor> tensors) const;
};

}  // namespace numweft::autograd
