#include "core/user_kernels.h"

#include <algorithm>

#include "base/errors.h"
#include "core/index_check.h"
#include "core/recording.h"
#include "core/transform.h"
#include "numweft/kernels.h"

namespace numweft {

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
  if (root_of(without_idle_tags(operation, x)).tag)
    fail<ValueError>("{}: has no derivative; give it one with custom_vjp, or use stop_gradient",
                     operation);
  enforce_checks(x);
}

void lend_to_kernel(std::string_view kernel, const Tensor& x, Backend& backend, bool writes) {
  check_plain(kernel, x);
  if (&backend_of(x) != &backend)
    fail<ValueError>("{}: runs on {}, but an array is on {}; move it with to_device", kernel,
                     backend.device(), x.device());
  if (writes && !x.is_writable())
    fail<ValueError>("{}: may write to an array that is read-only; declare it so, or pass a copy",
                     kernel);
  if (writes) x.internal().storage->note_write();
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
