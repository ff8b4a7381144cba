#pragma once

#include "core/transform.h"
#include "numweft/autograd.h"

namespace numweft::autograd {

/// A function with a custom derivative, as given to `custom_vjp`.
struct Custom {
  ArrayFunction function;
  ForwardFunction forward;
  BackwardFunction backward;

  /// Calls `forward` on inputs that `transform` has unwrapped, and applies `check_closure` to its
  /// results.
  CustomForward run_forward(const Transform& transform, const Tensors& inputs) const;
  /// Calls `backward`, and checks its cotangents against `inputs`, which may be stand-ins.
  OptionalTensors run_backward(const Tensors& inputs, const Tensors& residuals,
                               const Tensors& cotangents) const;
};

/// A transform that also handles calls of `custom_vjp` functions. Those are not Operations, since
/// they hold the user's functions and have no kernel. Every transform derives from this class.
class FunctionTransform : public Transform {
 public:
  using Transform::Transform;
  virtual Tensors apply_custom(const Custom& custom, const Tensors& inputs) = 0;
};

Tensors call_custom(const Custom& custom, const Tensors& inputs);
/// Refuses results that depend on `transform`, or on one inside it, other than through the inputs.
void check_closure(const Transform& transform, const Tensors& results);

}  // namespace numweft::autograd
