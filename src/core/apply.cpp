#include "core/apply.h"

#include <algorithm>

#include "base/errors.h"
#include "core/backend.h"
#include "core/body_tracer.h"
#include "core/index_check.h"
#include "core/observers.h"
#include "core/recording.h"
#include "core/transform.h"

namespace numweft {
namespace {

void check_writable(std::string_view operation, const Tensor& destination) {
  if (!destination.is_writable()) {
    fail<ValueError>("{}: the destination is read-only or a broadcast view; write to a copy",
                     operation);
  }
  if (may_overlap_itself(destination.shape(), destination.strides())) {
    fail<ValueError>("{}: elements of the destination share memory: shape {}, strides {}",
                     operation, destination.shape(), destination.strides());
  }
}

void check_same_device(const Call& call, const Backend& first, const Backend& second) {
  if (&first != &second) require_device(call.name(), first.device(), second.device());
}

void infer(const Call& call, ResultSpecs& specs) {
  for (const Tensor& input : call.inputs) {
    check_same_device(call, backend_of(call.inputs[0]), backend_of(input));
  }
  call.operation.shape_rule(call, specs);
  for (ResultSpec& spec : specs) {
    if (spec.backend == nullptr) spec.backend = &backend_of(call.inputs[0]);
  }
}

Tensor allocate(std::string_view operation, const ResultSpec& spec) {
  Tracer* const tracer = Tracer::active();
  return tracer != nullptr ? tracer->allocate(operation, spec)
                           : allocate_tensor(operation, spec.shape, spec.dtype, *spec.backend);
}

/// Prepares for an in-place write that no transform follows. It checks that a loop body being
/// traced may make the write, and advances the storage's version.
void begin_write(std::string_view operation, const Tensor& destination) {
  if (const BodyTracer* const body = Tracer::active() != nullptr ? BodyTracer::active() : nullptr)
    body->check_write(operation, destination);
  destination.internal().storage->note_write();
}

void run(const Call& call, std::span<const Tensor> results) {
  if (Tracer* const tracer = Tracer::active()) return tracer->record(call, results);
  for (const Tensor& input : call.inputs) require_memory(call.name(), input);
  require_memory(call.name(), results[0]);
  evaluate(call, results);
}

void run_write(std::string_view operation, const Tensor& source, const Tensor& destination) {
  run({kWrite, {&source, 1}, Attributes(kWrite), operation}, {&destination, 1});
}

bool can_evaluate_into(const Call& call, const ResultSpec& spec, const Tensor& out) {
  const auto conflicts = [&](const Tensor& input) {
    const bool may_be_out =
        call.operation.elementwise || (call.operation.updates && &input == call.inputs.data());
    return may_overlap(input, out) && !(may_be_out && same_elements(input, out));
  };
  return spec.shape == out.shape() && spec.dtype == out.dtype() &&
         std::ranges::none_of(call.inputs, conflicts);
}

Tensor apply_into_tagged(Transform& transform, const Call& call, const Tensor& out) {
  check_writable(call.name(), out);
  if (!transform.takes_part(call.name())) {
    const Tensor inner = transform.unwrap(out);
    apply(call.with_inputs(transform.unwrap(call.inputs)), &inner);
    return out;
  }
  Call announced = call;
  announced.overwritten = out.internal().storage.get();
  const Tensor result = apply_many(announced)[0];
  check_same_device(call, backend_of(result), backend_of(out));
  write_in_place(call.name(), out, result);
  return out;
}

}  // namespace

const Operation kWrite{
    .name = "write",
    .evaluate = [](const Call& call,
                   std::span<const Tensor> results) { run_copy(call.inputs[0], results[0]); },
    .elementwise = true};

Attributes Attributes::retained() const {
  Attributes result = *this;
  if (value_ != nullptr && !owned_) {
    result.owned_ = type_->copy(value_);
    result.value_ = result.owned_.get();
  }
  return result;
}

std::string_view Call::name() const { return alias.empty() ? operation.name : alias; }

void evaluate(const Call& call, std::span<const Tensor> results) {
  const auto is_empty = [](const Tensor& result) { return result.size() == 0; };
  if (!std::ranges::all_of(results, is_empty)) {
    is_observed() ? evaluate_observed(call, results) : call.operation.evaluate(call, results);
  }
  for (const Tensor& input : call.inputs) {
    if (!input.internal().storage->has_checks()) continue;
    for (const Tensor& result : results) inherit_checks(result, input);
  }
}

Tensors apply_many(const Call& call) {
  if (Transform* const transform = transform_for(call.inputs)) {
    if (transform->takes_part(call.name())) return transform->apply(call);
    return apply_many(call.with_inputs(transform->unwrap(call.inputs)));
  }
  if (holds_bodies(call.operation)) return apply_bodies(call);
  ResultSpecs specs;
  infer(call, specs);
  Tensors results;
  for (const ResultSpec& spec : specs) results.push_back(allocate(call.name(), spec));
  run(call, results);
  return results;
}

Tensors apply_bodies(const Call& call, const OptionalTensors& results) {
  Tensors all;
  for (const ResultSpec& spec : call.attributes.as<std::shared_ptr<const HeldBodies>>()->results) {
    const std::optional<Tensor> given = results.empty() ? std::nullopt : results[all.size()];
    if (given) {
      check_writable(call.name(), *given);
      begin_write(call.name(), *given);
    }
    all.push_back(given ? *given : allocate(call.name(), spec));
  }
  run(call, all);
  return all;
}

Tensor apply(const Call& call, const Tensor* out) {
  if (Transform* const transform = transform_for(call.inputs, out)) {
    return out != nullptr ? apply_into_tagged(*transform, call, *out) : apply_many(call)[0];
  }
  ResultSpecs specs;
  infer(call, specs);
  if (out != nullptr) {
    check_same_device(call, *specs[0].backend, backend_of(*out));
    check_writable(call.name(), *out);
    begin_write(call.name(), *out);
    if (can_evaluate_into(call, specs[0], *out)) {
      run(call, {out, 1});
      return *out;
    }
  }
  Tensor result = allocate(call.name(), specs[0]);
  run(call, {&result, 1});
  if (out == nullptr) return result;
  run_write(call.name(), result, *out);
  return *out;
}

void write_in_place(std::string_view operation, const Tensor& destination, const Tensor& source) {
  check_writable(operation, destination);
  // Python ends `x[i] += y` by assigning x[i] to itself.
  const bool changes_nothing =
      source.dtype() == destination.dtype() && same_elements(source, destination);
  if (changes_nothing && &root_of(source) == &root_of(destination)) return;
  if (Transform* const transform = transform_for({&source, 1}, &destination)) {
    if (transform->takes_part(operation)) {
      if (root_of(destination).dtype != destination.dtype()) {
        fail<TypeError>(
            "{}: a view from real, imag or view cannot take values that are being differentiated "
            "or "
            "batched; write to a copy, or assign a whole part, as in z.real = values",
            operation);
      }
      return transform->write(operation, destination, source);
    }
    return write_in_place(operation, transform->unwrap(destination), transform->unwrap(source));
  }
  if (changes_nothing) return;
  begin_write(operation, destination);
  if (!may_overlap(source, destination)) return run_write(operation, source, destination);
  const Tensor copy = allocate(operation, {source.shape(), source.dtype(), &backend_of(source)});
  run_write(operation, source, copy);
  run_write(operation, copy, destination);
}

}  // namespace numweft
