// `vmap`: a tagged tensor has the shape of one item, and stands for the whole batch.

#include "autograd/batched_draws.h"
#include "autograd/custom.h"
#include "autograd/shadow.h"
#include "base/errors.h"
#include "core/body_tracer.h"
#include "numweft/manipulation.h"
#include "ops/rule_helpers.h"

namespace numweft {
namespace {

using namespace autograd;

/// Vectorises a custom_vjp function and its rules over a leading batch axis of every input and
/// result. `level` is passed to `vmap_drawing_below`.
Custom batched(const Custom& custom, uint64_t level) {
  const auto forward = [custom, level](const Tensors& inputs) {
    std::ptrdiff_t count = 0;
    const Tensors all = vmap_drawing_below(level, [&](const Tensors& items) {
      auto [outputs, residuals] = custom.forward(items);
      count = std::ssize(outputs);
      outputs.insert(outputs.end(), residuals.begin(), residuals.end());
      return outputs;
    })(inputs);
    return CustomForward{{all.begin(), all.begin() + count}, {all.begin() + count, all.end()}};
  };
  const auto backward = [custom, level](const Tensors& residuals, const Tensors& cotangents) {
    Tensors all = residuals;
    all.insert(all.end(), cotangents.begin(), cotangents.end());
    OptionalTensors found;
    const Tensors present = vmap_drawing_below(level, [&](const Tensors& items) {
      const auto middle = items.begin() + std::ssize(residuals);
      found = custom.backward({items.begin(), middle}, {middle, items.end()});
      Tensors results;
      for (const std::optional<Tensor>& x : found) {
        if (x) results.push_back(*x);
      }
      return results;
    })(all);
    auto next = present.begin();
    for (std::optional<Tensor>& x : found) {
      if (x) x = *next++;
    }
    return found;
  };
  return {vmap_drawing_below(level, custom.function), forward, backward};
}

class Batch final : public FunctionTransform {
 public:
  explicit Batch(int64_t size) : size_(size) {}

  /// This batch's registration for random draws. It is set while the mapped function runs.
  DrawingBatch* draws = nullptr;

  bool takes_part(std::string_view operation) const override {
    if (is_open()) return true;
    fail<ValueError>(
        "{}: this array was made inside a vmap that has ended; return it from the function",
        operation);
  }

  bool is_batching() const override { return true; }

  /// Tags `batch`, whose first axis is the batch axis, so that it appears as a single item.
  Tensor item_of(const Tensor& batch) { return wrap(batch, std::make_shared<TransformTag>()); }
  Tensor batch_of(const Tensor& x) const { return as_batch(unwrap(x), owns(x), size_); }

  Tensors apply(const Call& call) override {
    if (call.operation.batching_rule == nullptr)
      fail<TypeError>("{}: cannot be used inside vmap", call.name());
    Flags flags;
    for (const Tensor& input : call.inputs) flags.push_back(owns(input));
    return items_of(
        call.operation.batching_rule(call.with_inputs(unwrap(call.inputs)), flags, size_));
  }

  void write(std::string_view operation, const Tensor& destination, const Tensor& source) override {
    if (!owns(destination)) widen(operation, destination);
    write_in_place(operation, unwrap(destination),
                   aligned_batches({{unwrap(source)}}, {owns(source)}, destination.ndim())[0]);
  }

  Tensors apply_custom(const Custom& custom, const Tensors& inputs) override {
    Tensors batches;
    for (const Tensor& input : inputs) batches.push_back(batch_of(input));
    // The function runs under a new vmap, which takes over giving the items different random
    // numbers. This batch's level is 0 meanwhile, so that the draws are not batched twice.
    const uint64_t drawing_level = std::exchange(draws->level, 0);
    const auto restore = [drawing_level](DrawingBatch* batch) { batch->level = drawing_level; };
    const std::unique_ptr<DrawingBatch, decltype(restore)> suspended(draws, restore);
    const Tensors results = call_custom(batched(custom, drawing_level), batches);
    check_closure(*this, results);
    return items_of(results);
  }

 private:
  Tensors items_of(Tensors batches) {
    for (Tensor& batch : batches) batch = item_of(batch);
    return batches;
  }

  /// Turns an unbatched array into a batched one before a write, by giving each item its own copy.
  void widen(std::string_view operation, const Tensor& x) {
    const TensorData& root = root_of(x);
    if (!root.storage->is_newer_than(level())) {
      fail<ValueError>(
          "{}: inside vmap, each item of the batch would write to the same array from outside; "
          "pass it as a batched argument",
          operation);
    }
    auto tag = std::make_shared<TransformTag>();
    tag->inner = zero_shadow(root, size_);
    write_in_place(operation, tag->inner, Tensor(std::make_shared<TensorData>(root)));
    adopt(x, std::move(tag));
  }

  int64_t size_;
};

/// Implements `vmap` and `vmap_drawing_below`. If `level` is unset, the new batch's own level is
/// used.
ArrayFunction vectorized(std::optional<uint64_t> level, ArrayFunction f,
                         const VmapOptions& options) {
  return [level, f = std::move(f), options](const Tensors& arguments) {
    if (!options.in_axes.empty() && options.in_axes.size() != arguments.size()) {
      fail<ValueError>("vmap: {} axes were given for {} arrays", options.in_axes.size(),
                       arguments.size());
    }
    const auto axis_of = [&](size_t i) { return options.in_axes.empty() ? 0 : options.in_axes[i]; };
    Tensors inputs = arguments;
    std::optional<int64_t> size;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!axis_of(i)) continue;
      inputs[i] = moveaxis(inputs[i], normalize_axis("vmap", *axis_of(i), inputs[i].ndim()), 0);
      if (size && *size != inputs[i].shape()[0])
        fail<ValueError>("vmap: the batches have different sizes: {} and {}", *size,
                         inputs[i].shape()[0]);
      size = inputs[i].shape()[0];
    }
    if (!size) fail<ValueError>("vmap: at least one array must have a batch");
    const Opened<Batch> batch(*size);
    DrawingBatch draws(level.value_or(batch->level()), *size,
                       [&](const Tensor& x) { return batch->item_of(x); });
    batch->draws = &draws;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axis_of(i)) inputs[i] = batch->item_of(inputs[i]);
    }
    Tensors results = f(inputs);
    for (Tensor& result : results) {
      result = without_idle_tags("vmap", result);
      result = batch->owns(result) ? batch->batch_of(result) : batch->batch_of(result).copy();
      result = moveaxis(result, 0, normalize_axis("vmap", options.out_axis, result.ndim()));
    }
    return results;
  };
}

}  // namespace

ArrayFunction vmap(ArrayFunction f, const VmapOptions& options) {
  return vectorized(std::nullopt, std::move(f), options);
}

ArrayFunction autograd::vmap_drawing_below(uint64_t level, ArrayFunction f,
                                           const VmapOptions& options) {
  return vectorized(level, std::move(f), options);
}

Tensor stop_gradient(const Tensor& x) {
  Transform* const transform = transform_for({&x, 1});
  if (BodyTracer* const body = BodyTracer::active(); body != nullptr && transform == nullptr)
    return body->stop_gradient(x);
  if (transform == nullptr)
    return make_tensor(x.internal().storage, backend_of(x), x.dtype(), x.internal().layout,
                       x.is_writable());
  const bool batches = transform->takes_part("stop_gradient") && transform->is_batching();
  const Tensor inner = stop_gradient(transform->unwrap(x));
  return batches ? static_cast<Batch*>(transform)->item_of(inner) : inner;
}

}  // namespace numweft
