#pragma once

#include "core/transform.h"
#include "numweft/autograd.h"

namespace numweft::autograd {

/// A function with a derivative of the user's.
struct Custom {
  ArrayFunction function;
  ForwardFunction forward;
  BackwardFunction backward;

  /// `forward`, for inputs that `transform` has unwrapped.
  CustomForward run_forward(const Transform& transform, const Tensors& inputs) const;
  /// `backward`, with results that are checked against the inputs, which may be stand-ins.
  OptionalTensors run_backward(const Tensors& inputs, const Tensors& residuals,
                               const Tensors& cotangents) const;
};

/// A call of one is not an operation: it holds functions, and no kernel. Every transform takes
/// both.
class FunctionTransform : public Transform {
 public:
  using Transform::Transform;
  virtual Tensors apply_custom(const Custom& custom, const Tensors& inputs) = 0;
};

Tensors call_custom(const Custom& custom, const Tensors& inputs);
/// Refuses results that depend on `transform`, or on one inside it, other than through the inputs.
void check_closure(const Transform& transform, const Tensors& results);

}  // namespace numweft::autograd
