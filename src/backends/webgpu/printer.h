#pragma once

// The kernel language as WGSL.

#include <string>
#include <vector>

#include "core/dtypes.h"
#include "ir/kernel.h"

namespace numweft::webgpu {

// A kernel's arguments are 32-bit words, in push constants if they fit, and otherwise in a uniform
// buffer at binding 0. Word 0 is zero. A buffer's word is the element at which the kernel's view of
// it starts.
//
// A dispatch runs the launch's groups from a first one up to an end.
inline constexpr int kFirstGroupWord = 1;
inline constexpr int kEndGroupWord = 2;
inline constexpr int kFirstArgumentWord = 3;

inline int words_of(const ir::Parameter& parameter) {
  return parameter.kind == ir::Parameter::Kind::kScalar && itemsize(parameter.type) == 8 ? 2 : 1;
}

/// What a kernel's text may assume of its adapter.
struct Dialect {
  /// A software adapter divides exactly, and may split fma.
  bool is_software = false;
  /// Whether `unpack2x16float` keeps subnormal numbers, infinities and NaN, as WGSL does not
  /// promise.
  bool unpacks_exactly = false;
  /// The storage buffers that a kernel may bind.
  int most_buffers = 0;
  uint32_t push_constant_bytes = 0;
};

struct Module {
  /// Its entry point is "main".
  std::string source;
  /// The size of its arguments if they are push constants, or 0.
  uint32_t pushed_bytes;
  /// Buffers are bound after the arguments, in the order of the parameters. These, counted from 0,
  /// are then bound a second time.
  std::vector<int> repeated_buffers;
};

Module print_kernel(const ir::Kernel& kernel, const Dialect& dialect);

/// The constants that the .wgsl files expect of every module.
std::string constants_of(const Dialect& dialect);

}  // namespace numweft::webgpu
