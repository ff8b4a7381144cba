// Casts, copies, and moves between devices.

#include "ops/copies.h"

#include "base/errors.h"
#include "core/backend.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "core/transform.h"
#include "numweft/core/bindings.h"
#include "numweft/exchange.h"
#include "numweft/manipulation.h"
#include "ops/elementwise/memory_order.h"

namespace numweft {
namespace {

void transfer_shape_rule(const Call& call, ResultSpecs& results) {
  const Tensor& x = call.inputs[0];
  results.push_back({x.shape(), x.dtype(), call.attributes.as<Backend*>()});
}

Tensor contiguous_on_host(const Tensor& x) {
  Tensor source = x;
  if (!x.is_contiguous()) {
    source = allocate_tensor("to_device", x.shape(), x.dtype(), backend_of(x));
    run_copy(x, source);
  }
  if (capabilities_of(x).uses_host_memory) return source;
  Tensor host = allocate_tensor("to_device", x.shape(), x.dtype(), backend_of(Device()));
  backend_of(x).download(source, host.data());
  return host;
}

void evaluate_transfer(const Call& call, std::span<const Tensor> results) {
  const Tensor& x = call.inputs[0];
  const Tensor& result = results[0];
  enforce_checks(x);
  const bool goes_to_host = capabilities_of(result).uses_host_memory;
  if (goes_to_host && x.is_contiguous() && result.is_contiguous()) {
    return backend_of(x).download(x, result.data());
  }
  const Tensor host = contiguous_on_host(x);
  if (goes_to_host) return run_copy(host, result);
  backend_of(result).upload(host.data(), result);
}

/// `out` is on `device`, and contiguous unless that is the CPU.
Tensor transfer(const Tensor& x, Device device, const Tensor* out = nullptr) {
  Backend* const target = &backend_of(device);
  return apply({kTransfer, {&x, 1}, Attributes(target)}, out);
}

Device target_of(const Call& call) { return call.attributes.as<Backend*>()->device(); }

constexpr Derivatives kTransferDerivatives{
    .forward =
        [](const Call& call, std::span<const Tensor> /*results*/, const OptionalTensors& tangents) {
          return OptionalTensors{transfer(*tangents[0], target_of(call))};
        },
    .reverse =
        [](const Call& call, std::span<const Tensor> /*results*/, const OptionalTensors& cotangents,
           const Flags& /*wanted*/) {
          return OptionalTensors{transfer(*cotangents[0], call.inputs[0].device())};
        }};

void check_keeps_imaginary_part(std::string_view name, DType from, DType to) {
  if (is_complex(from) && !is_complex(to) && to != bool_) {
    fail<TypeError>("{}: a cast from {} to {} would drop the imaginary part", name, from, to);
  }
}

MapAttributes cast_map(const Tensor& x, DType dtype) {
  return {&ir::cast_formula(x.dtype(), dtype), x.shape(), {MapArgument::tensor()}};
}

Tensor cast(const Tensor& x, DType dtype) {
  return apply_map_keeping_layout("astype", cast_map(x, dtype), {&x, 1});
}

/// NumPy lets an assigned array have more dimensions than its destination, if they are ones.
Tensor fit(std::string_view name, const Tensor& source, const Dims& target) {
  Dims shape = source.shape();
  while (shape.size() > target.size() && shape[0] == 1) shape.erase(0);
  if (!broadcasts_to(shape, target)) {
    fail<ValueError>("{}: an array of shape {} does not fit a destination of shape {}", name,
                     source.shape(), target);
  }
  return shape.size() == source.ndim() ? source : reshape(source, shape);
}

}  // namespace

const Operation kTransfer{.name = "to_device",
                          .shape_rule = transfer_shape_rule,
                          .evaluate = evaluate_transfer,
                          .derivatives = &kTransferDerivatives,
                          .batching_rule = [](const Call& call, const Flags& /*batched*/,
                                              int64_t /*size*/) { return apply_many(call); }};

Tensor astype(const Tensor& x, DType dtype, const AsTypeOptions& options) {
  check_keeps_imaginary_part("astype", x.dtype(), dtype);
  if (!options.device || *options.device == x.device()) {
    return options.copy || dtype != x.dtype() ? cast(x, dtype) : x;
  }
  if (dtype == x.dtype()) return transfer(x, *options.device);
  // The transfer is the slow part, so cast on whichever side sends fewer bytes, provided that the
  // device there holds both dtypes.
  const bool casts_first = !backend_of(*options.device).holds(x.dtype()) ||
                           (itemsize(dtype) < itemsize(x.dtype()) && backend_of(x).holds(dtype));
  return casts_first ? transfer(cast(x, dtype), *options.device)
                     : cast(transfer(x, *options.device), dtype);
}

Tensor ascontiguousarray(const Tensor& x) { return x.is_contiguous() ? x : x.copy(); }

Tensor filled(std::string_view name, const Dims& shape, const Scalar& value, DType dtype,
              Backend& backend, const Tensor* out) {
  return apply_map(name,
                   {&ir::cast_formula(dtype, dtype),
                    shape,
                    {MapArgument::value(encode(name, value, dtype))},
                    &backend},
                   {}, out);
}

void fill_contiguously(const Tensor& result, FunctionRef<void(const Tensor&)> fill) {
  if (result.is_contiguous()) return fill(result);
  const Tensor buffer = allocate_tensor("copy", result.shape(), result.dtype(), backend_of(result));
  fill(buffer);
  run_copy(buffer, result);
}

void assign(std::string_view name, const Tensor& destination, const Operand& source) {
  const DType dtype = destination.dtype();
  const Tensor* values = source.tensor();
  if (values == nullptr) {
    filled(name, destination.shape(), source.scalar(), dtype, backend_of(destination),
           &destination);
    return;
  }
  require_device(name, destination.device(), values->device());
  check_keeps_imaginary_part(name, values->dtype(), dtype);
  write_in_place(name, destination, fit(name, *values, destination.shape()));
}

Tensor as_values_for(std::string_view name, const Tensor& x, const Operand& source,
                     const Dims& shape) {
  const Tensor* values = source.tensor();
  if (values == nullptr) return filled(name, {}, source.scalar(), x.dtype(), backend_of(x));
  check_keeps_imaginary_part(name, values->dtype(), x.dtype());
  return astype(fit(name, *values, shape), x.dtype(), {.copy = false});
}

std::pair<Tensor, Tensor> promote_operands(std::string_view name, const Operand& a,
                                           const Operand& b) {
  const Tensor* array = a.tensor() != nullptr ? a.tensor() : b.tensor();
  if (array == nullptr) fail<TypeError>("{}: at least one operand must be an array", name);
  const Operand& other = array == a.tensor() ? b : a;
  const DType dtype = other.tensor() != nullptr
                          ? promote(name, array->dtype(), other.tensor()->dtype())
                          : promote(array->dtype(), other.scalar().kind());
  const Tensor first = astype(*array, dtype, {.copy = false});
  const Tensor second = as_values_for(name, first, other,
                                      other.tensor() != nullptr ? other.tensor()->shape() : Dims());
  return array == a.tensor() ? std::pair(first, second) : std::pair(second, first);
}

void copyto(const Tensor& destination, const Operand& source) {
  detail::require_destination("copyto", destination);
  const Tensor* values = source.tensor();
  const DType dtype = destination.dtype();
  check_same_kind("copyto",
                  values != nullptr ? values->dtype() : promote(dtype, source.scalar().kind()),
                  dtype);
  if (values == nullptr || values->device() == destination.device()) {
    return assign("copyto", destination, source);
  }
  if (values->shape() == destination.shape() && destination.is_contiguous()) {
    transfer(astype(*values, dtype, {.copy = false}), destination.device(), &destination);
  } else {
    assign("copyto", destination, values->to_device(destination.device()));
  }
}

Tensor Tensor::copy() const { return apply_map("astype", cast_map(*this, dtype()), {this, 1}); }
Tensor Tensor::astype(DType dtype) const { return numweft::astype(*this, dtype); }

Tensor Tensor::to_device(Device device) const {
  return device == this->device() ? *this : transfer(*this, device);
}

void detail::require_elements(const char* reader, const Tensor& x) {
  require_readable(reader, x, "return the array and read it outside, or choose with where");
}

void Tensor::read(const char* reader, void* destination, DType dtype) const {
  check_keeps_imaginary_part(reader, this->dtype(), dtype);
  require_readable(reader, *this);
  const PausedTracer paused;
  assign("read", wrap_memory(destination, dtype, shape()), without_tags(*this).to_device(Device()));
  // A C++ bool must be 0 or 1, which memory that another library shares may not be.
  auto* const bytes = static_cast<uint8_t*>(destination);
  for (int64_t i = 0; dtype == bool_ && i < size(); ++i) bytes[i] = bytes[i] != 0 ? 1 : 0;
}

void Tensor::require_one_element() const {
  require_readable("item", *this);
  if (size() != 1) fail<ValueError>("item: an array of shape {} is not one element", shape());
}

}  // namespace numweft
