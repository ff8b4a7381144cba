#include "core/transform.h"

#include "base/errors.h"
#include "core/recording.h"

namespace numweft {

Tensor Transform::unwrap(const Tensor& x) const {
  if (!owns(x)) return x;
  const TensorData& root = root_of(x);
  const Tensor& inner = root.mark->inner;
  if (&root == &x.internal()) return inner;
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

Tensor Transform::wrap(const Tensor& inner, std::shared_ptr<Mark> mark, bool writable) {
  const TensorData& data = inner.internal();
  Layout layout = data.layout;
  if (is_batching()) {
    layout.shape.erase(0);
    layout.strides.erase(0);
  }
  Tensor root =
      make_tensor(data.storage, *data.backend, data.dtype, layout, data.writable && writable);
  mark->transform = shared_from_this();
  mark->inner = inner;
  root_of(root).mark = std::move(mark);
  return root;
}

void Transform::adopt(const Tensor& x, std::shared_ptr<Mark> mark) {
  TensorData& root = root_of(x);
  root.storage->note_adoption();
  // An array that every step of a loop writes to would otherwise gather marks without end.
  while (root.mark && !root.mark->transform->is_open() && !root.mark->transform->is_batching()) {
    root.mark = std::shared_ptr(root_of(root.mark->inner).mark);
  }
  mark->transform = shared_from_this();
  if (!is_batching()) mark->inner = Tensor(std::make_shared<TensorData>(root));
  root.mark = std::move(mark);
}

void Transform::replace_mark(const Tensor& x, std::shared_ptr<Mark> mark) {
  TensorData& root = root_of(x);
  mark->transform = root.mark->transform;
  mark->inner = root.mark->inner;
  root.mark = std::move(mark);
}

Tensor without_idle_marks(std::string_view operation, Tensor x) {
  for (const Mark* mark; (mark = root_of(x).mark.get()) != nullptr;) {
    if (mark->transform->takes_part(operation)) break;
    x = mark->transform->unwrap(x);
  }
  return x;
}

Tensor without_transforms(std::string_view operation, const Tensor& x) {
  const Tensor plain = without_idle_marks(operation, x);
  require_readable(operation, plain);
  if (root_of(plain).mark)
    fail<TypeError>("{}: has no derivative; stop_gradient makes its argument a constant",
                    operation);
  return plain;
}

Tensor without_marks(Tensor x) {
  while (const Mark* const mark = root_of(x).mark.get()) x = mark->transform->unwrap(x);
  return x;
}

Tensor snapshot(const Tensor& x) {
  const auto data = std::make_shared<TensorData>(x.internal());
  if (data->root)
    data->root = data->root->mark ? std::make_shared<TensorData>(*data->root) : nullptr;
  return Tensor(data);
}

uint64_t version_of(const Tensor& x) {
  const TensorData* root = &root_of(x);
  while (root->mark) root = &root_of(root->mark->inner);
  return root->storage->version();
}

void require_readable(std::string_view operation, const Tensor& x, std::string_view remedy) {
  if (remedy.empty()) remedy = "return the array, and do this outside";
  for (const Mark* mark = root_of(x).mark.get(); mark != nullptr;
       mark = root_of(mark->inner).mark.get()) {
    if (!mark->transform->is_batching()) continue;
    mark->transform->takes_part(operation);
    fail<ValueError>(
        "{}: needs an array's values, but inside vmap it has one for each item of the batch; {}",
        operation, remedy);
  }
  const Storage& storage = *x.internal().storage;
  const Tracer* const tracer = Tracer::active();
  if (tracer == nullptr) return require_memory(operation, x);
  // What the function has just brought in from the host is a constant.
  if (storage.is_symbolic() || !storage.is_newer_than(tracer->level())) {
    fail<ValueError>(
        "{}: needs an array's values, but they are not known while compile or capture traces a "
        "function; {}",
        operation, remedy);
  }
}

}  // namespace numweft
