#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace numweft::cpu {

/// Cuts [0, count) into ranges of at least `grain`, a few for each thread, runs them in any order,
/// and rethrows the first exception. While the pool is busy, as in a nested call, the caller runs
/// them all itself.
void parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> task);

/// How many threads a call of `parallel_ranges` from here would get.
int threads_at_hand();

/// For the loops within a range that may be long. It throws if the user has asked for the call to
/// stop, or if another range of the same job has failed.
void allow_stop();

/// memcpy on several threads: one alone does not reach the memory's speed.
void parallel_copy(void* to, const void* from, int64_t bytes);

}  // namespace numweft::cpu
