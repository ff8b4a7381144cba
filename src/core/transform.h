#pragma once

// The base of the transforms: gradients and batching. A transform follows the tensors that it has
// tagged. A tag sits on a root (a tensor that is not a view), and so covers all its views, whenever
// they were taken; a view needs no rules, as its layout says which elements it is. A call is
// dispatched to the innermost transform among its inputs' tags. That transform unwraps the inputs,
// which exposes the tags of outer transforms, and dispatches whatever calls it needs in turn.

#include <atomic>
#include <memory>

#include "core/apply.h"

namespace numweft {

class Transform;

/// Each transform derives a tag from this, to hold its own state for a tensor.
struct TransformTag {
  TransformTag() = default;
  TransformTag(const TransformTag&) = delete;
  TransformTag& operator=(const TransformTag&) = delete;
  virtual ~TransformTag() = default;

  /// Whether the transform has finished with the tensor, though it goes on with others.
  virtual bool is_spent() const { return false; }

  std::shared_ptr<Transform> transform;
  /// The root as outer transforms see it. It has the same strides, after any batch dimension.
  Tensor inner;
};

class Transform : public std::enable_shared_from_this<Transform> {
 public:
  explicit Transform(uint64_t level = ++latest_level) : level_(level) {}
  Transform(const Transform&) = delete;
  Transform& operator=(const Transform&) = delete;
  virtual ~Transform() = default;

  uint64_t level() const { return level_; }
  bool is_open() const { return is_open_.load(std::memory_order_relaxed); }
  void close() { is_open_ = false; }

  /// Whether the transform handles calls at present. If not, dispatch skips its tags. It throws
  /// where skipping them would give a wrong result.
  virtual bool takes_part(std::string_view /*operation*/) const { return is_open(); }
  /// Whether a tagged tensor stands for a batch, and so has no elements of its own.
  virtual bool is_batching() const { return false; }

  /// Handles a call. At least one input has this transform's tag, and none has that of a transform
  /// with a higher level.
  virtual Tensors apply(const Call& call) = 0;
  virtual void write(std::string_view operation, const Tensor& destination,
                     const Tensor& source) = 0;

  bool owns(const Tensor& x) const {
    const TransformTag* const tag = root_of(x).tag.get();
    return tag != nullptr && tag->transform.get() == this;
  }
  /// `x` as outer transforms see it. That is `x` itself, if it lacks this transform's tag.
  Tensor unwrap(const Tensor& x) const;
  Tensors unwrap(std::span<const Tensor> tensors) const;

 protected:
  /// A new root that has `tag`, and the elements of `inner`.
  Tensor wrap(const Tensor& inner, std::shared_ptr<TransformTag> tag, bool writable = true);
  /// Puts `tag` on the root of `x`, above the tags that it has.
  void adopt(const Tensor& x, std::shared_ptr<TransformTag> tag);
  /// Replaces this transform's existing tag on the root of `x` with `tag`.
  static void replace_tag(const Tensor& x, std::shared_ptr<TransformTag> tag);

 private:
  uint64_t level_;
  std::atomic<bool> is_open_ = true;
};

/// Opens a transform, and closes it at the end of the scope.
template <class T>
class Opened {
 public:
  template <class... Arguments>
  explicit Opened(const Arguments&... arguments) : transform_(std::make_shared<T>(arguments...)) {}
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;
  ~Opened() { transform_->close(); }

  T* operator->() const { return transform_.get(); }

 private:
  std::shared_ptr<T> transform_;
};

/// The transform with the highest level among the tensors' tags, or null if none has a tag.
inline Transform* innermost_transform(std::span<const Tensor> tensors,
                                      const Tensor* also = nullptr) {
  Transform* innermost = nullptr;
  const auto consider = [&](const Tensor& x) {
    const TransformTag* const tag = root_of(x).tag.get();
    if (tag != nullptr && (innermost == nullptr || tag->transform->level() > innermost->level())) {
      innermost = tag->transform.get();
    }
  };
  for (const Tensor& x : tensors) consider(x);
  if (also != nullptr) consider(*also);
  return innermost;
}

/// Unwraps `x` until it has no tag, or its top tag belongs to a transform that takes part.
Tensor without_idle_tags(std::string_view operation, Tensor x);
/// Unwraps `x` for work that transforms cannot follow. It throws if `x` is being differentiated,
/// batched or traced.
Tensor without_transforms(std::string_view operation, const Tensor& x);
/// `x` with all tags removed. Any batch dimensions become its leading axes.
Tensor without_tags(Tensor x);
/// A tensor with the same elements and the present tag of `x`, which is unaffected if `x` is tagged
/// again later.
Tensor snapshot(const Tensor& x);
/// The count of the writes to the memory of `x`.
uint64_t version_of(const Tensor& x);

/// Refuses to let the host see the elements of a batched or a traced tensor. `remedy` tells the
/// user what works there, if anything is better than moving the call outside.
void require_readable(std::string_view operation, const Tensor& x, std::string_view remedy = {});

}  // namespace numweft
