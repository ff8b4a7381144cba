// `custom_vjp`: functions whose derivative the user supplies.

#include "autograd/custom.h"

#include "autograd/checks.h"
#include "base/errors.h"
#include "core/body_tracer.h"

namespace numweft {
namespace autograd {

void check_closure(const Transform& transform, const Tensors& results) {
  for (const Tensor& result : results) {
    const Tensor live = without_idle_tags("custom_vjp", result);
    const Transform* const other = innermost_transform({&live, 1});
    if (other != nullptr && other->level() >= transform.level()) {
      fail<ValueError>(
          "custom_vjp: the function uses an array from outside that is being differentiated or "
          "batched, or draws inside a vmap that maps none of its arguments; pass the array or the "
          "draw as an argument");
    }
  }
}

CustomForward Custom::run_forward(const Transform& transform, const Tensors& inputs) const {
  CustomForward results = forward(inputs);
  check_closure(transform, results.outputs);
  check_closure(transform, results.residuals);
  return results;
}

OptionalTensors Custom::run_backward(const Tensors& inputs, const Tensors& residuals,
                                     const Tensors& cotangents) const {
  OptionalTensors found = backward(residuals, cotangents);
  if (found.size() != inputs.size()) {
    fail<ValueError>("custom_vjp: the backward function gave {} cotangents for {} arrays",
                     found.size(), inputs.size());
  }
  for (size_t i = 0; i < found.size(); ++i) {
    found[i] = found[i] && is_floating(inputs[i].dtype())
                   ? std::optional(fitted("custom_vjp", *found[i], inputs[i]))
                   : std::nullopt;
  }
  return found;
}

Tensors call_custom(const Custom& custom, const Tensors& inputs) {
  Transform* const transform = transform_for(inputs);
  if (transform == nullptr) {
    BodyTracer* const body = BodyTracer::active();
    return body != nullptr ? body->call_custom(custom, inputs) : custom.function(inputs);
  }
  if (!transform->takes_part("custom_vjp")) return call_custom(custom, transform->unwrap(inputs));
  return static_cast<FunctionTransform*>(transform)->apply_custom(custom, inputs);
}

}  // namespace autograd

ArrayFunction custom_vjp(ArrayFunction f, ForwardFunction forward, BackwardFunction backward) {
  return [custom = autograd::Custom{std::move(f), std::move(forward), std::move(backward)}](
             const Tensors& inputs) { return autograd::call_custom(custom, inputs); };
}

}  // namespace numweft
