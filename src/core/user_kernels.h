#pragma once

// What users' kernels have in common on every device.

#include <array>
#include <functional>
#include <string_view>

#include "core/apply.h"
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

/// A call of a user's kernel, as a step of a plan. Its inputs are all its arrays, and its results
/// are those of them that it may write.
extern const Operation kUserKernel;
/// Launches the kernel on these arrays.
using UserLaunch = std::function<void(std::span<const Tensor>)>;
/// Checks that the arrays are on the kernel's device, that no transform follows them, and that they
/// are writable where it `writes`. Then it calls `launch`, or leaves that to each replay of a
/// trace.
void call_user_kernel(std::string_view kernel, Backend& backend, const Tensors& arrays,
                      const Flags& writes, const UserLaunch& launch);

void check_contiguous(std::string_view kernel, size_t position, const Tensor& x);
/// Encodes a scalar argument as `dtype`. It refuses a float where the kernel takes an integer or a
/// bool.
ElementBits number_for_kernel(std::string_view kernel, size_t position, const Scalar& number,
                              DType dtype);

}  // namespace numweft
