#pragma once

// Hooks for observing operations as they run: a Profile, and NVIDIA's tools through NVTX.

#include <atomic>

#include "core/apply.h"

namespace numweft {

/// The number of running profiles, plus one if an NVTX tool is attached.
extern std::atomic<int> observer_count;

inline bool is_observed() { return observer_count.load(std::memory_order_relaxed) != 0; }
bool is_profiled();

/// An NVTX range, for as long as it lives.
class ToolRange {
 public:
  explicit ToolRange(std::string_view name);
  ToolRange(const ToolRange&) = delete;
  ToolRange& operator=(const ToolRange&) = delete;
  ~ToolRange();
};

void evaluate_observed(const Call& call, std::span<const Tensor> results);

/// The number of kernels that this thread has launched on GPUs.
inline thread_local int64_t launch_count = 0;

}  // namespace numweft
