#pragma once

// What users' kernels have in common on every device.

#include <array>
#include <string_view>

#include "core/backend.h"

namespace numweft {

/// The back end of a device that must be of this kind.
Backend& kernel_backend(Device device, DeviceKind kind);
void check_identifier(std::string_view name);
/// Checks that a grid or block has one to three positive sizes within `limits`, and pads it to
/// three with ones.
std::array<unsigned, 3> launch_sizes(std::string_view kernel, std::string_view what,
                                     const Dims& sizes, const std::array<int64_t, 3>& limits);

/// Refuses an array that is traced, batched or being differentiated, which outside code cannot
/// follow.
void check_plain(std::string_view operation, const Tensor& x);
/// Checks that `x` passes `check_plain`, is on the kernel's device, and is writable if `writes`. A
/// write advances the storage's version.
void lend_to_kernel(std::string_view kernel, const Tensor& x, Backend& backend, bool writes);
void check_contiguous(std::string_view kernel, size_t position, const Tensor& x);
/// Encodes a scalar argument as `dtype`. It refuses a float where the kernel takes an integer or a
/// bool.
ElementBits number_for_kernel(std::string_view kernel, size_t position, const Scalar& number,
                              DType dtype);

}  // namespace numweft
