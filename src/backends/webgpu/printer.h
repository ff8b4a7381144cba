#pragma once

// The kernel language as WGSL.

#include <string>

#include "core/dtypes.h"
#include "ir/kernel.h"

namespace numweft::webgpu {

// A kernel's arguments are 32-bit words in a uniform buffer. Word 0 is zero. A buffer's word is the
// element at which the kernel's view of it starts.
//
// A dispatch runs the launch's groups from a first one up to an end.
inline constexpr int kFirstGroupWord = 1;
inline constexpr int kEndGroupWord = 2;
inline constexpr int kFirstArgumentWord = 3;

inline int words_of(const ir::Parameter& parameter) {
  return parameter.kind == ir::Parameter::Kind::kScalar && itemsize(parameter.type) == 8 ? 2 : 1;
}

/// A whole module, whose entry point is "main". A software adapter divides exactly, and may split
/// fma.
std::string print_kernel(const ir::Kernel& kernel, bool is_software);

}  // namespace numweft::webgpu
