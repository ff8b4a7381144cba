// `requires_grad` and `backward`: the methods of Tensor that use the outermost tape.

#include "autograd/parameters.h"

#include "autograd/checks.h"
#include "autograd/shadow.h"
#include "autograd/tape.h"
#include "numweft/creation.h"

namespace numweft {
namespace {

using autograd::Leaf;
using autograd::Tape;

/// What to call at the end of this thread's `backward`.
thread_local std::vector<Leaf::Listener> after_backward;

/// `x` without the tags of transforms that have ended.
Tensor current(Tensor x) {
  for (Transform* transform;
       (transform = innermost_transform({&x, 1})) != nullptr && !transform->is_open();) {
    transform->takes_part("requires_grad");
    x = transform->unwrap(x);
  }
  return x;
}

/// The leaf of `x`, or null unless `x` itself was made a parameter.
Leaf* leaf_of(const Tensor& x) {
  const bool is_parameter = Tape::outermost().owns(x) && !Tape::tag_of(x).version &&
                            autograd::is_whole(x.internal().layout, root_of(x).layout);
  return is_parameter ? static_cast<Leaf*>(Tape::tag_of(x).edge.node.get()) : nullptr;
}

}  // namespace

bool detail::is_parameter(const Tensor& x) { return !x.internal().root && leaf_of(x) != nullptr; }

void autograd::listen_to_grad(const Tensor& parameter, Leaf::Listener listener) {
  leaf_of(parameter)->add_listener(std::move(listener));
}

void autograd::call_after_backward(Leaf::Listener then) {
  after_backward.push_back(std::move(then));
}

bool Tensor::requires_grad() const {
  for (const TransformTag* tag = root_of(*this).tag.get(); tag != nullptr;
       tag = root_of(tag->inner).tag.get()) {
    if (tag->transform->is_open() && dynamic_cast<const Tape*>(tag->transform.get()) != nullptr)
      return true;
  }
  return false;
}

void Tensor::set_requires_grad(bool required) const {
  if (detail::is_parameter(*this)) {
    if (required) return;
    data_->tag = nullptr;
    data_->storage->note_adoption();
    return;
  }
  const Tensor plain = current(*this);
  if (root_of(plain).tag) {
    if (required == requires_grad()) return;
    fail<ValueError>(
        "requires_grad: can be set only on an array that was not computed from one being "
        "differentiated or batched; use stop_gradient first");
  }
  if (!required) return;
  autograd::require_floating("requires_grad", "the array", *this);
  autograd::check_can_follow("requires_grad", internal());
  // Make the parameter a root of its own, so that its gradient has its shape even if it was a view
  // of a larger array.
  data_->root = nullptr;
  data_->tag = nullptr;
  Tape::outermost().make_parameter(*this);
}

std::optional<Tensor> Tensor::grad() const {
  Leaf* const leaf = leaf_of(*this);
  if (leaf != nullptr) return leaf->touched(true).get();
  // An argument of a traced function may stand for a parameter.
  if (Tracer* const tracer = Tracer::active()) tracer->give_up("reads the grad of an argument");
  return std::nullopt;
}

void Tensor::set_grad(const std::optional<Tensor>& gradient) const {
  Leaf* const leaf = leaf_of(*this);
  if (leaf == nullptr && gradient)
    fail<ValueError>("grad: only an array on which requires_grad was set has one");
  if (leaf == nullptr && Tracer::active() != nullptr)
    Tracer::active()->give_up("clears the grad of an argument");
  if (leaf != nullptr)
    leaf->touched(false).set(
        gradient ? std::optional(autograd::fitted("grad", stop_gradient(*gradient), *this))
                 : std::nullopt);
}

void Tensor::backward(const std::optional<Tensor>& gradient, bool retain_graph) const {
  const Tensor self = current(*this);
  const Tape& tape = Tape::outermost();
  if (!tape.owns(self)) {
    if (root_of(self).tag)
      fail<ValueError>("backward: cannot run inside grad, jvp or vmap; use grad there");
    autograd::require_floating("backward", "the array", self);
    fail<ValueError>(
        "backward: this array was not computed from one with requires_grad, or was under no_grad");
  }
  if (!gradient && (size() != 1 || is_complex(dtype()))) {
    fail<ValueError>(
        "backward: an array of shape {} and dtype {} is not one real number, so it needs its "
        "gradient",
        shape(), dtype());
  }
  const NoGrad paused;
  const Tensor seed =
      gradient ? autograd::fitted("backward", stop_gradient(*gradient), self) : ones_like(self);
  autograd::run_backward({{tape.edge_of("backward", self), seed}}, !retain_graph,
                         [](Leaf& leaf, Tensor&& found) { leaf.add_gradient(std::move(found)); });
  for (const Leaf::Listener& listener : std::exchange(after_backward, {})) {
    if (const auto alive = listener.lock()) (*alive)();
  }
}

HookHandle Tensor::register_hook(GradientHook hook) const {
  Tensor self = current(*this);
  const auto* const tape = dynamic_cast<const Tape*>(innermost_transform({&self, 1}));
  if (tape == nullptr)
    fail<ValueError>("register_hook: no gradient is being recorded for this array");
  const TensorData& root = root_of(self);
  const autograd::Edge edge = Tape::tag_of(self).edge;

  // The graph carries the gradient of the whole root, so a hook on a view is wrapped to see and
  // replace only the view's part.
  const auto for_root = [hook = std::move(hook),
                         whole = TensorData{nullptr, root.backend, root.dtype, true, root.layout},
                         view =
                             stand_in_for(self)](const Tensor& gradient) -> std::optional<Tensor> {
    const Layout& layout = view.internal().layout;
    const bool is_whole = autograd::is_whole(layout, whole.layout);
    const Tensor part = is_whole ? gradient
                                 : autograd::view_of_shadow(autograd::as_shadow(gradient, whole),
                                                            whole.layout, layout);
    const std::optional<Tensor> other =
        hook(raw_view(part, part.internal().layout, /*writable=*/false));
    if (!other) return std::nullopt;
    if (is_whole) return autograd::fitted("register_hook", *other, view);
    const Tensor changed = autograd::as_shadow(gradient.copy(), whole);
    write_in_place("register_hook", autograd::view_of_shadow(changed, whole.layout, layout),
                   autograd::fitted("register_hook", *other, view));
    return changed;
  };
  const int number = edge.node->add_hook(edge.output, for_root);
  return {[node = std::weak_ptr(edge.node), number] {
    if (const auto alive = node.lock()) alive->remove_hook(number);
  }};
}

}  // namespace numweft
