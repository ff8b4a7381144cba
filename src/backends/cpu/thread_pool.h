#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace numweft::cpu {

/// Runs `task(0)` to `task(count - 1)`, in any order and on any thread, and rethrows the first
/// exception. While the pool is busy, as in a nested call, the caller runs them all itself.
void parallel_for(int64_t count, FunctionRef<void(int64_t)> task);

/// Cuts [0, count) into ranges of at least `grain`, a few for each thread.
void parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task);

/// memcpy on several threads: one alone does not reach the memory's speed.
void parallel_copy(void* to, const void* from, int64_t bytes);

}  // namespace numweft::cpu
