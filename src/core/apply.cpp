#include "core/apply.h"

#include <algorithm>

#include "core/backend.h"
#include "core/errors.h"
#include "core/index_check.h"

namespace numweft {
namespace {

thread_local Interceptor* innermost = nullptr;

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

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && itemsize(a.dtype()) == itemsize(b.dtype()) &&
         a.shape() == b.shape() && a.strides() == b.strides();
}

void check_same_device(const Call& call, const Backend& first, const Backend& second) {
  if (&first != &second) {
    fail<ValueError>("{}: the arrays are on different devices: {} and {}; move one with to_device",
                     call.name(), first.device(), second.device());
  }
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

Tensor allocate(const Call& call, const ResultSpec& spec) {
  return allocate_tensor(call.name(), spec.shape, spec.dtype, *spec.backend);
}

void evaluate(const Call& call, std::span<const Tensor> results) {
  const auto is_empty = [](const Tensor& result) { return result.size() == 0; };
  if (!std::ranges::all_of(results, is_empty)) call.operation.evaluate(call, results);
  for (const Tensor& input : call.inputs) {
    if (!input.internal().storage->has_checks()) continue;
    for (const Tensor& result : results) inherit_checks(result, input);
  }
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

}  // namespace

/// Hides the innermost interceptor while it runs.
class BelowInterceptor {
 public:
  BelowInterceptor() : hidden_(innermost) { innermost = hidden_->below_; }
  BelowInterceptor(const BelowInterceptor&) = delete;
  BelowInterceptor& operator=(const BelowInterceptor&) = delete;
  ~BelowInterceptor() { innermost = hidden_; }

  Interceptor* operator->() const { return hidden_; }

 private:
  Interceptor* hidden_;
};

Attributes Attributes::retained() const {
  Attributes result = *this;
  if (value_ != nullptr && !owned_) {
    result.owned_ = copy_(value_);
    result.value_ = result.owned_.get();
  }
  return result;
}

std::string_view Call::name() const { return alias.empty() ? operation.name : alias; }

Interceptor::Interceptor() : below_(innermost) { innermost = this; }
Interceptor::~Interceptor() { innermost = below_; }

void Interceptor::intercept_write(const Tensor& destination, const Tensor& source) {
  write_in_place("write", destination, source);
}

Tensors apply_many(const Call& call) {
  if (innermost != nullptr) return BelowInterceptor()->intercept(call);
  if (call.operation.view != nullptr) return {call.operation.view(call)};
  ResultSpecs specs;
  infer(call, specs);
  Tensors results;
  for (const ResultSpec& spec : specs) results.push_back(allocate(call, spec));
  evaluate(call, results);
  return results;
}

Tensor apply(const Call& call, const Tensor* out) {
  if (innermost != nullptr) {
    Tensor result = apply_many(call)[0];
    if (out == nullptr) return result;
    check_same_device(call, backend_of(result), backend_of(*out));
    write_in_place(call.name(), *out, result);
    return *out;
  }
  if (call.operation.view != nullptr) return call.operation.view(call);

  ResultSpecs specs;
  infer(call, specs);
  if (out != nullptr) {
    check_same_device(call, *specs[0].backend, backend_of(*out));
    check_writable(call.name(), *out);
    out->internal().storage->note_write();
    if (can_evaluate_into(call, specs[0], *out)) {
      evaluate(call, {out, 1});
      return *out;
    }
  }
  Tensor result = allocate(call, specs[0]);
  evaluate(call, {&result, 1});
  if (out == nullptr) return result;
  run_copy(result, *out);
  inherit_checks(*out, result);
  return *out;
}

void write_in_place(std::string_view operation, const Tensor& destination, const Tensor& source) {
  check_writable(operation, destination);
  if (innermost != nullptr) return BelowInterceptor()->intercept_write(destination, source);
  // Python ends `x[i] += y` by assigning x[i] to itself.
  if (source.dtype() == destination.dtype() && same_elements(source, destination)) return;
  destination.internal().storage->note_write();
  inherit_checks(destination, source);
  if (may_overlap(source, destination)) {
    const Tensor copy =
        allocate_tensor(operation, source.shape(), source.dtype(), backend_of(source));
    run_copy(source, copy);
    run_copy(copy, destination);
  } else {
    run_copy(source, destination);
  }
}

}  // namespace numweft
