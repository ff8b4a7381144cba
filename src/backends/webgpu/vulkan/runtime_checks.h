#pragma once

// wgpu treats every shader as a stranger's. It clamps each index into workgroup memory, zeroes that
// memory for each workgroup, and counts the rounds of each loop. Our generated kernels need none of
// that, since they run on CUDA without it. wgpu's Rust interface can leave the checks out but its C
// interface cannot, so we take them out on the way from wgpu to Vulkan. A user's own kernels keep
// them.

#include <cstdint>
#include <span>
#include <vector>

namespace numweft::webgpu::vulkan {

/// Takes and gives a module of SPIR-V.
std::vector<uint32_t> without_runtime_checks(std::span<const uint32_t> module);

}  // namespace numweft::webgpu::vulkan
