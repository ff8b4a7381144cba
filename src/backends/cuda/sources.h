#pragma once

#include <span>

namespace numweft::cuda {

/// A header that kernels include. The build makes the table from the .cuh files.
struct EmbeddedSource {
  const char* name;
  const char* text;
};

std::span<const EmbeddedSource> embedded_sources();

}  // namespace numweft::cuda
