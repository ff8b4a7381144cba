#pragma once

// Checks that forward and reverse mode share.

#include <algorithm>
#include "base/errors.h"
#include "core/transform.h"
#include "ops/rule_helpers.h"

namespace numweft::autograd {

inline void require_floating(std::string_view name, std::string_view role, const Tensor& x) {
  if (!is_floating(x.dtype()))
    fail<TypeError>("{}: {} is {}, and only floating arrays have derivatives", name, role,
                    x.dtype());
}

/// Checks that a derivative which the user gave fits `like`, and casts it to the dtype of `like`.
inline Tensor fitted(std::string_view name, const Tensor& derivative, const Tensor& like) {
  if (derivative.shape() != like.shape() || derivative.device() != like.device()) {
    fail<ValueError>("{}: a derivative of shape {} on {} does not fit an array of shape {} on {}",
                     name, derivative.shape(), derivative.device(), like.shape(), like.device());
  }
  if (is_complex(derivative.dtype()) && !is_complex(like.dtype())) {
    fail<TypeError>("{}: a derivative of {} does not fit an array of {}", name, derivative.dtype(),
                    like.dtype());
  }
  return converted(derivative, like.dtype());
}

/// Throws if the memory of `x` has been written since `version`, which is when its derivative was
/// last brought up to date.
inline void check_unchanged(std::string_view name, const Tensor& x, uint64_t version) {
  if (version_of(x) == version) return;
  fail<ValueError>(
      "{}: an array that is being differentiated was overwritten through another that shares its "
      "memory, or under no_grad; write to a copy",
      name);
}

inline void check_can_follow(std::string_view name, const TensorData& root) {
  if (!may_overlap_itself(root.layout.shape, root.layout.strides)) return;
  fail<ValueError>(
      "{}: elements of the array share memory, so they have no derivatives of their own; use a "
      "copy",
      name);
}

/// Whether any result has a derivative. It throws if the operation has no rule for that.
inline bool has_derivative(const Call& call, const Tensors& results) {
  if (std::ranges::none_of(results, is_floating, &Tensor::dtype)) return false;
  const Derivatives* const rules = call.operation.derivatives;
  if (rules == nullptr || rules->forward == nullptr || rules->reverse == nullptr)
    fail<TypeError>("{}: has no derivative", call.name());
  return true;
}

inline std::optional<Tensors> composed(const Call& call) {
  const Derivatives* const rules = call.operation.derivatives;
  return rules != nullptr && rules->composition != nullptr ? rules->composition(call)
                                                           : std::nullopt;
}

}  // namespace numweft::autograd
