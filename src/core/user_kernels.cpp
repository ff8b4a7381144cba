#include "core/user_kernels.h"

#include <algorithm>

#include "base/errors.h"
#include "core/body_tracer.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "core/transform.h"
#include "numweft/kernels.h"

namespace numweft {
namespace {

void refuse_derivatives(std::string_view operation, const Tensor& x) {
  if (root_of(without_idle_tags(operation, x)).tag)
    fail<ValueError>("{}: has no derivative; give it one with custom_vjp, or use stop_gradient",
                     operation);
}

}  // namespace

Backend& kernel_backend(Device device, DeviceKind kind) {
  if (device.kind() != kind) fail<ValueError>("Kernel: this kind cannot run on {}", device);
  return backend_of(device);
}

void check_identifier(std::string_view name) {
  const auto is_letter = [](char c) {
    return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  if (name.empty() || !is_letter(name[0]) ||
      !std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); }))
    fail<ValueError>("Kernel: {} is not the name of a function", quote(name));
}

std::array<unsigned, 3> launch_sizes(std::string_view kernel, std::string_view what,
                                     const Dims& sizes, const std::array<int64_t, 3>& limits) {
  std::array<unsigned, 3> three{1, 1, 1};
  for (int i = 0; i < std::max(sizes.size(), 1); ++i) {
    if (sizes.empty() || i == 3 || sizes[i] < 1 || sizes[i] > limits[i]) {
      fail<ValueError>("{}: the {} is {}, but takes one to three sizes from 1 to ({}, {}, {})",
                       kernel, what, sizes, limits[0], limits[1], limits[2]);
    }
    three[i] = sizes[i];
  }
  return three;
}

void check_plain(std::string_view operation, const Tensor& x) {
  if (Tracer::active() != nullptr)
    fail<ValueError>("{}: cannot be part of a function that is being traced", operation);
  require_readable(operation, x);
  refuse_derivatives(operation, x);
  enforce_checks(x);
}

const Operation kUserKernel{.name = "user_kernel",
                            .shape_rule = [](const Call& /*call*/, ResultSpecs& /*results*/) {},
                            .evaluate =
                                [](const Call& call, std::span<const Tensor> /*results*/) {
                                  // The kernel may use the elements as indices, so they must be
                                  // sound.
                                  std::ranges::for_each(call.inputs, enforce_checks);
                                  call.attributes.as<UserLaunch>()(call.inputs);
                                },
                            .updates = true};

void call_user_kernel(std::string_view kernel, Backend& backend, const Tensors& arrays,
                      const Flags& writes, const UserLaunch& launch) {
  if (const BodyTracer* const body = BodyTracer::active())
    fail<ValueError>("{}: cannot be part of the body of {}", kernel, body->name());
  Tracer* const tracer = Tracer::active();
  Tensors written;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Tensor& x = arrays[i];
    tracer != nullptr ? refuse_derivatives(kernel, x) : check_plain(kernel, x);
    if (&backend_of(x) != &backend)
      fail<ValueError>("{}: runs on {}, but an array is on {}; move it with to_device", kernel,
                       backend.device(), x.device());
    if (writes[i] && !x.is_writable())
      fail<ValueError>("{}: may write to an array that is read-only; declare it so, or pass a copy",
                       kernel);
    if (writes[i]) written.push_back(x);
  }
  for (const Tensor& x : written) x.internal().storage->note_write();
  if (tracer == nullptr) return launch(arrays);
  if (written.empty()) return tracer->give_up("calls a kernel that writes to no array");
  tracer->record({kUserKernel, arrays, Attributes(launch)}, written);
}

void check_contiguous(std::string_view kernel, size_t position, const Tensor& x) {
  if (!x.is_contiguous())
    fail<ValueError>("{}: argument {} is not contiguous; ascontiguousarray gives one that is",
                     kernel, position);
}

ElementBits number_for_kernel(std::string_view kernel, size_t position, const Scalar& number,
                              DType dtype) {
  if (number.kind() >= Scalar::Kind::kReal && !is_floating(dtype))
    fail<TypeError>("{}: argument {} must be {}, not a float", kernel, position, dtype);
  return encode(kernel, number, dtype);
}

void* data_ptr(const Tensor& x) {
  if (x.device().kind() == DeviceKind::kWebGpu)
    fail<ValueError>("data_ptr: an array on {} has no address", x.device());
  check_plain("data_ptr", x);
  constexpr intptr_t kLegacyStream = 1;
  backend_of(x).lend(*x.internal().storage, kLegacyStream);
  return address_of(x);
}

}  // namespace numweft
