// Concatenation is a basic operation for the sake of its gradient. If it were composed of writes
// into an empty array, each part would cost a pass over the whole cotangent.

#include "ops/shape/concat_operation.h"

#include "core/backend.h"
#include "numweft/creation.h"
#include "ops/rule_helpers.h"
#include "ops/shape/views.h"

namespace numweft {
namespace {

/// The views of `whole` that the call's inputs go to.
Tensors places_in(const Tensor& whole, const Call& call) {
  const int axis = call.attributes.as<Joint>().axis;
  Tensors places;
  int64_t start = 0;
  for (const Tensor& part : call.inputs) {
    places.push_back(view_range(whole, axis, start, start + part.shape()[axis]));
    start += part.shape()[axis];
  }
  return places;
}

void shape_rule(const Call& call, ResultSpecs& results) {
  const auto [axis, dtype] = call.attributes.as<Joint>();
  results.push_back({call.inputs[0].shape(), dtype});
  for (const Tensor& part : call.inputs.subspan(1)) results[0].shape[axis] += part.shape()[axis];
}

void copy_parts(const Call& call, std::span<const Tensor> results) {
  const Tensors places = places_in(results[0], call);
  backend_of(results[0]).side_by_side(std::ssize(places), [&](int64_t i) {
    run_copy(call.inputs[i], places[i]);
  });
}

OptionalTensors forward(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& tangents) {
  Tensors parts;
  for (size_t i = 0; i < tangents.size(); ++i)
    parts.push_back(tangents[i] ? *tangents[i] : zeros_like(call.inputs[i]));
  return {apply(call.with_inputs(parts))};
}

OptionalTensors reverse(const Call& call, std::span<const Tensor> /*results*/,
                        const OptionalTensors& cotangents, const Flags& wanted) {
  const Tensors places = places_in(*cotangents[0], call);
  OptionalTensors found(places.size());
  for (size_t i = 0; i < places.size(); ++i) {
    if (wanted[i]) found[i] = converted(places[i], call.inputs[i].dtype());
  }
  return found;
}

Tensors batching_rule(const Call& call, const Flags& batched, int64_t size) {
  const auto [axis, dtype] = call.attributes.as<Joint>();
  Tensors parts;
  for (size_t i = 0; i < batched.size(); ++i)
    parts.push_back(as_batch(call.inputs[i], batched[i], size));
  return {apply_concat(parts, axis + 1, dtype)};
}

constexpr Derivatives kDerivatives{.forward = forward, .reverse = reverse};

}  // namespace

const Operation kConcat{.name = "concat",
                        .shape_rule = shape_rule,
                        .evaluate = copy_parts,
                        .derivatives = &kDerivatives,
                        .batching_rule = batching_rule};

Tensor apply_concat(std::span<const Tensor> parts, int axis, DType dtype) {
  return apply({kConcat, parts, Attributes(Joint{axis, dtype})});
}

}  // namespace numweft
