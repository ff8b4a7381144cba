#pragma once

#include <span>

namespace numweft::gpu {

/// A file that kernels include. The build makes the table from the .cuh and .wgsl files.
struct EmbeddedSource {
  const char* name;
  const char* text;
};

std::span<const EmbeddedSource> embedded_sources();

}  // namespace numweft::gpu
