#pragma once

#include <string>
#include <string_view>

namespace numweft::webgpu {

/// The declarations of the .wgsl files that `code` names, and those that they name in turn. Each
/// process translates its kernels anew, and the whole library would take longer than most of them.
std::string library_for(std::string_view code);

}  // namespace numweft::webgpu
