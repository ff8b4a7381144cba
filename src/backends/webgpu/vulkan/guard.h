#pragma once

// When Vulkan reports a lost device to a submission or to a wait, wgpu-native panics, which aborts
// the process, and its interface offers no way round that. So we stand between the two: wgpu hears
// that the call has succeeded and that all work is done, and we hear the error.

#include <cstdint>

#include "base/function_ref.h"

namespace numweft::webgpu::vulkan {

/// Call it once, with any function of wgpu-native, before that makes an instance.
void install_guard(const void* wgpu_function);

/// Runs a call of wgpu-native that submits or waits. It gives 0, or the VkResult of a failure that
/// wgpu has not seen, after which the device must not be used again. With `spins`, a wait
/// polls for a while before it sleeps, since waking takes longer than most kernels do.
[[nodiscard]] int32_t run_guarded(FunctionRef<void()> call, bool spins);

}  // namespace numweft::webgpu::vulkan
