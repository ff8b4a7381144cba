#pragma once

// What dispatch knows of loops and branches. The rest is in src/control.

#include <functional>
#include <memory>
#include <vector>

#include "core/recording.h"
#include "core/transform.h"

namespace numweft {

namespace autograd {
struct Custom;
}

/// Traces the body of a loop or a branch. It may begin inside any other trace. Unlike those, it
/// stands above the transforms that were open when it began: they later see the whole loop as one
/// call. So it also notes whatever would have mattered to them.
class BodyTracer : private PausedTracer, public Tracer {
 public:
  static BodyTracer* active() { return dynamic_cast<BodyTracer*>(Tracer::active()); }

  /// The public function that the body belongs to.
  virtual std::string_view name() const = 0;
  /// These replace `stop_gradient` and `call_custom`, for arrays that no transform inside the body
  /// follows.
  virtual Tensor stop_gradient(const Tensor& x) = 0;
  virtual Tensors call_custom(const autograd::Custom& custom, const Tensors& inputs) = 0;
  /// Returns the first of the `count` counters that each iteration takes from the random generator
  /// `generator`. Before the loop runs, `reserve` takes those of all its iterations.
  virtual Tensor take_counters(const void* generator, int64_t count, Backend& backend,
                               std::function<Tensor(int64_t)> reserve) = 0;
  /// Called before an in-place write. It throws if the body may not write to `destination`.
  virtual void check_write(std::string_view operation, const Tensor& destination) const = 0;
};

/// The transform that a call goes to. Null if the tensors have no tags, or only those that the
/// body being traced hides.
inline Transform* transform_for(std::span<const Tensor> tensors, const Tensor* also = nullptr) {
  Transform* const transform = innermost_transform(tensors, also);
  const BodyTracer* const body = transform != nullptr ? BodyTracer::active() : nullptr;
  return body != nullptr && transform->level() < body->level() ? nullptr : transform;
}

/// Whether a transform may follow these tensors, for a function that does more work if it is
/// differentiated. It is always true in a body, which is traced before it is known which transforms
/// will follow it.
inline bool may_be_transformed(std::span<const Tensor> tensors) {
  return innermost_transform(tensors) != nullptr || BodyTracer::active() != nullptr;
}

/// The attributes of an operation that holds bodies are a `shared_ptr` to this. Such an operation
/// has no shape rule, as its results may be any number, and on any devices.
struct HeldBodies {
  std::vector<ResultSpec> results;
};

inline bool holds_bodies(const Operation& operation) {
  return operation.shape_rule == nullptr && &operation != &kWrite;
}

/// Dispatches a call of an operation that holds bodies. No transform follows its inputs. `results`
/// is empty, or has for each result either nothing or the input that it overwrites.
Tensors apply_bodies(const Call& call, const OptionalTensors& results = {});

}  // namespace numweft
