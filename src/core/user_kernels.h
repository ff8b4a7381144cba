#pragma once

// What users' kernels have in common on every device.

#include <array>
#include <string_view>

#include "core/backend.h"

namespace numweft {

/// The back end of a device that must be of this kind.
Backend& kernel_backend(Device device, DeviceKind kind);
void check_identifier(std::string_view name);
/// Up to three positive sizes, each within its limit, as exactly three.
std::array<unsigned, 3> launch_sizes(std::string_view kernel, std::string_view what,
                                     const Dims& sizes, const std::array<int64_t, 3>& limits);

/// Refuses an array that is traced, batched or being differentiated, which outside code cannot
/// follow.
void check_plain(std::string_view operation, const Tensor& x);
/// `check_plain`, and that the kernel can use it so. A write is noted.
void lend_to_kernel(std::string_view kernel, const Tensor& x, Backend& backend, bool writes);
void check_contiguous(std::string_view kernel, size_t position, const Tensor& x);
/// Refuses a number that would lose its fraction.
ElementBits number_for_kernel(std::string_view kernel, size_t position, const Scalar& number,
                              DType dtype);

}  // namespace numweft
