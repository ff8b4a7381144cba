#pragma once

// Where the inner locals of a graph live. Those whose lifetimes do not meet share memory.

#include <vector>

#include "compile/program.h"

namespace numweft::tracing {

struct Lifetimes;

struct MemoryPlan {
  struct Home {
    int buffer;
    size_t block;
    /// In the elements of the local.
    int64_t offset;
  };

  MemoryPlan(const Program& program, const Lifetimes& lifetimes);

  /// For each block, its largest local. They come in order of decreasing size.
  std::vector<int> largest_locals;
  std::vector<Home> homes;
};

}  // namespace numweft::tracing
