#include "core/transform.h"

#include "base/errors.h"
#include "core/body_tracer.h"

namespace numweft {

Tensor Transform::unwrap(const Tensor& x) const {
  if (!owns(x)) return x;
  const TensorData& root = root_of(x);
  const Tensor& inner = root.tag->inner;
  if (&root == &x.internal()) return inner;
  if (root.dtype != x.dtype()) {
    if (is_batching() || takes_part("view")) {
      fail<TypeError>(
          "real, imag or view: this view was taken before its array was differentiated or batched; "
          "take it again");
    }
    Tensor view = raw_view(inner, x.internal().layout, x.is_writable());
    view.shared_internal()->dtype = x.dtype();
    return view;
  }
  const Layout& whole = inner.internal().layout;
  Layout layout = x.internal().layout;
  layout.offset += whole.offset - root.layout.offset;
  if (is_batching()) {
    layout.shape.insert(0, whole.shape[0]);
    layout.strides.insert(0, whole.strides[0]);
  }
  return raw_view(inner, layout, x.is_writable());
}

Tensors Transform::unwrap(std::span<const Tensor> tensors) const {
  Tensors inner;
  inner.reserve(tensors.size());
  for (const Tensor& x : tensors) inner.push_back(unwrap(x));
  return inner;
}

Tensor Transform::wrap(const Tensor& inner, std::shared_ptr<TransformTag> tag, bool writable) {
  const TensorData& data = inner.internal();
  Layout layout = data.layout;
  if (is_batching()) {
    layout.shape.erase(0);
    layout.strides.erase(0);
  }
  Tensor root =
      make_tensor(data.storage, *data.backend, data.dtype, layout, data.writable && writable);
  tag->transform = shared_from_this();
  tag->inner = inner;
  root_of(root).tag = std::move(tag);
  return root;
}

void Transform::adopt(const Tensor& x, std::shared_ptr<TransformTag> tag) {
  TensorData& root = root_of(x);
  root.storage->note_adoption();
  // Drop the tags of transforms that have ended. An array that every step of a loop writes to would
  // otherwise accumulate tags without bound.
  while (root.tag && !root.tag->transform->is_open() && !root.tag->transform->is_batching()) {
    root.tag = std::shared_ptr(root_of(root.tag->inner).tag);
  }
  tag->transform = shared_from_this();
  if (!is_batching()) tag->inner = Tensor(std::make_shared<TensorData>(root));
  root.tag = std::move(tag);
}

void Transform::replace_tag(const Tensor& x, std::shared_ptr<TransformTag> tag) {
  TensorData& root = root_of(x);
  tag->transform = root.tag->transform;
  tag->inner = root.tag->inner;
  root.tag = std::move(tag);
}

Tensor without_idle_tags(std::string_view operation, Tensor x) {
  for (const TransformTag* tag; (tag = root_of(x).tag.get()) != nullptr;) {
    if (tag->transform->takes_part(operation)) break;
    x = tag->transform->unwrap(x);
  }
  return x;
}

Tensor without_transforms(std::string_view operation, const Tensor& x) {
  const Tensor plain = without_idle_tags(operation, x);
  require_readable(operation, plain);
  if (root_of(plain).tag)
    fail<TypeError>("{}: has no derivative; stop_gradient makes its argument a constant",
                    operation);
  return plain;
}

Tensor without_tags(Tensor x) {
  while (const TransformTag* const tag = root_of(x).tag.get()) x = tag->transform->unwrap(x);
  return x;
}

Tensor snapshot(const Tensor& x) {
  const auto data = std::make_shared<TensorData>(x.internal());
  if (data->root)
    data->root = data->root->tag ? std::make_shared<TensorData>(*data->root) : nullptr;
  return Tensor(data);
}

uint64_t version_of(const Tensor& x) {
  const TensorData* root = &root_of(x);
  while (root->tag) root = &root_of(root->tag->inner);
  return root->storage->version();
}

void require_readable(std::string_view operation, const Tensor& x, std::string_view remedy) {
  if (remedy.empty()) remedy = "return the array, and do this outside";
  for (const TransformTag* tag = root_of(x).tag.get(); tag != nullptr;
       tag = root_of(tag->inner).tag.get()) {
    if (!tag->transform->is_batching()) continue;
    tag->transform->takes_part(operation);
    fail<ValueError>(
        "{}: needs an array's values, but inside vmap it has one for each item of the batch; {}",
        operation, remedy);
  }
  const Storage& storage = *x.internal().storage;
  const Tracer* const tracer = Tracer::active();
  if (tracer == nullptr) return require_memory(operation, x);
  // Real memory that is newer than the trace holds data that the function has just brought in from
  // the host. That is a constant, and may be read.
  if (storage.is_symbolic() || !storage.is_newer_than(tracer->level())) {
    const BodyTracer* const body = BodyTracer::active();
    fail<ValueError>(
        "{}: needs an array's values, but they are not known while {} traces a function; {}",
        operation, body != nullptr ? body->name() : "compile or capture", remedy);
  }
}

}  // namespace numweft
